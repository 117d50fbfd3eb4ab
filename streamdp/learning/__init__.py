"""Only the name under which release 1.0.0 pickled a Model. Nothing may import it."""
