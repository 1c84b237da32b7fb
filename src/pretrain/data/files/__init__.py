"""Reading a user's files: finding, opening, unpacking and decoding them."""
