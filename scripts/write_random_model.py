"""Writes random weights in the shape of Llama 3.2 1B, around Llama 3's vocabulary, for timing on a GPU."""

import argparse

from common.random_model import write_random_model

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="of the GGUF file, which takes 2.5 GB")
    write_random_model(parser.parse_args().path, width=2048, hidden=8192, layers=16, head_size=64)
