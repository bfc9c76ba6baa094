"""Write the index of opdock_array's kernels.

Usage: python scripts/generate_kernel_index.py
"""

from opdock_array._index import INDEX, index_text

if __name__ == "__main__":
    INDEX.write_text(index_text())
