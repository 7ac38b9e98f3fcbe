"""The model's structure: what each layer, the embedding, the loss and the optimizer cost."""
