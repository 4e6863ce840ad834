"""Reading and writing .tflite files, leaving alone whatever no pass changed."""
