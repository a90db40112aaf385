"""Practice in a browser: the builder of the page, and in `browser` the code that the page runs."""
