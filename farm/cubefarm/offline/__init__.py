"""`cubefarm build`: compiles a sweep's variants for a GPU that is not there, and checks their launches."""
