# vLLM where there is a GPU, it is installed and it can run the cell. Else the native engine.
name: auto
