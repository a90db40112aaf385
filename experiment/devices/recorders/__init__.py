"""External recorders: marker outputs, the EyeLink and a lab's own classes, all off the frame loop."""
