"""The four-up layout, and what is drawn over a view."""
