"""Models with random weights, in the shapes of those that cannot be downloaded for a benchmark."""

import gguf
import numpy as np

from common import assets


def write_random_model(path, *, width, hidden, layers, head_size, heads=32, key_heads=8, vocabulary_of=None):
    """The vocabulary is Llama 3's, or that of the GGUF file `vocabulary_of`."""
    writer = gguf.GGUFWriter(path, "llama")
    fields = gguf.GGUFReader(vocabulary_of or assets.vocabulary("llama-bpe")).fields
    for name, field in fields.items():
        if name.startswith("tokenizer.ggml."):
            writer.add_key_value(name, field.contents(), field.types[0])
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(1e-5)
    generator, ones = np.random.default_rng(0), np.ones(width, np.float32)

    def random(*shape):
        return (0.04 * generator.standard_normal(shape, np.float32)).astype(np.float16)

    queries, keys = heads * head_size, key_heads * head_size
    heights = {"attn_q": queries, "attn_k": keys, "attn_v": keys, "ffn_gate": hidden, "ffn_up": hidden}
    layer = {name: random(rows, width) for name, rows in heights.items()}
    layer |= {"attn_output": random(width, queries), "ffn_down": random(width, hidden)}
    layer |= {"attn_norm": ones, "ffn_norm": ones}
    writer.add_tensor("token_embd.weight", random(len(fields["tokenizer.ggml.tokens"].data), width))
    writer.add_tensor("output_norm.weight", ones)
    for number in range(layers):
        for name, tensor in layer.items():
            writer.add_tensor(f"blk.{number}.{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
