"""Panel views of the models, and the app that serves them."""
