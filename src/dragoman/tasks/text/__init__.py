"""What translation and language models share: a language model is trained on pairs with no source."""
