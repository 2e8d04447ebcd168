"""The stability experiment's settings. Tuning them on its outcome would make it worthless."""

CELLS = ("LSTM", "GRU")
CONTENDERS = ("Keras", "Keras + norm between", "ln-layers", "ln-layers + norm between")
DEPTHS = (1, 3, 6)  # of the encoder, and of the decoder
RATES = (3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
SEEDS = (0, 1, 2)
STEPS = 300
LONGER = 4  # Each network's best rate also runs for this many times the steps.
UNITS, BATCH, SUBWORDS = 48, 16, 500
LENGTH = 16  # A pair with a longer side is left out.
DEV_PAIRS = 500
PADDINGS = (0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100, 300, 1000)
