"""Objects: parting those that touch, and measuring each."""
