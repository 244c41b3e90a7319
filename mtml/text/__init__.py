"""Sentence encoders, which turn texts into vectors. They need the extra `text`."""

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
#: How a message tells users to get the libraries.
INSTALL = 'in the folder of mtml, run `pip install ".[text]"`'
