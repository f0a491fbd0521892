"""Reviews to a corpus: splits, tokens, vocabulary, word vectors, shards and histories."""
