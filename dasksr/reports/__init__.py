"""What people look at: the page that compares models, and the plots."""
