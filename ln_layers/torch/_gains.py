"""A norm's gamma is stored as a gain: its difference from a fixed base.

Programs often initialise every parameter in a loop, and give the vectors zeros or small noise. A
zero gamma would cut the cell off from its input for good, while a zero gain is a healthy start.
"""

# Stored gains mean nothing without these, so they can never change.
BASES = {"input_gamma": 1.0, "recurrent_gamma": 0.1, "gate_gamma": 1.0, "state_gamma": 1.0}
