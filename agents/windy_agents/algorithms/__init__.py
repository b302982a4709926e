"""One algorithm in each file: its update rule and its agent. Section numbers refer to Sutton & Barto."""
