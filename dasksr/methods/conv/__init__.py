"""A small convolutional network without biases."""
