"""What is known before an image is seen: the atlas of the head, and its registration."""
