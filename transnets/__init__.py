"""Learn recommendations from review text with TransNets (Catherine and Cohen, 2017)."""
