"""From a card that Imager has written, or a running Pi, to a service that listens. `pi/` is what runs there."""
