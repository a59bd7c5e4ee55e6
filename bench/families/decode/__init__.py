"""One step of a language model at batch 1: a token goes in, and the next token comes out."""
