"""The code that runs in the page, on Pyodide, where only pydantic and the standard library exist."""
