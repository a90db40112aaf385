"""The portfolio task's models and analyses."""
