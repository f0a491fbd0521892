"""The whole prediction: closed-form terms, the network, and the reviews that they know."""
