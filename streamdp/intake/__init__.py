"""Internal. Chunks from a source in; noisy updates, with the offsets behind them, out."""
