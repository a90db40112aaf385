"""Hardware access: the window, keyboards, serial ports, recorders and synthetic keystrokes."""
