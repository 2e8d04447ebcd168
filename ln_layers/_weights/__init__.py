"""What the front ends share to bring in weights: from checkpoints, and from other layers."""
