import os

# Set before NumPy loads. Its threads would only spin against the other workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
