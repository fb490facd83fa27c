"""TensorFlow's operators, from the standard's and from each other."""
