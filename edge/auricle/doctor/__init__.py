"""`auricle doctor`: checks the machine, the card and the mics, and says what to do about each fault."""
