"""What is measured on an image before any class is sought: its scale, noise and bias field."""
