"""One module per command. Each imports its heavy libraries inside the function, so that help stays quick."""
