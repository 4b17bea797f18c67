# Generate with the model that is being trained, in its process.
name: native
