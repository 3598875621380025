"""``python -m jaxeu`` is the ``jaxeu`` command."""

from jaxeu.cli.main import app

if __name__ == "__main__":
    app(prog_name="jaxeu")
