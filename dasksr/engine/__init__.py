"""Pulling an image's pixels into arrays, files and archives, on threads or a cluster."""
