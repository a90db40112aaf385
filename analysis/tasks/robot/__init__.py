"""The robot task's models and analyses."""
