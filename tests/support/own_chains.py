"""A program that builds chains itself, to be started by `canonical-llama run`."""

import ctypes
import math
import sys

import llama_cpp as llama


def hooked(name):
    """What a linked program would call. llama-cpp-python's own functions go straight to llama.cpp."""
    function, original = getattr(ctypes.CDLL(None), name), getattr(llama, name)
    function.argtypes, function.restype = original.argtypes, original.restype
    return function


def chain_of(*samplers, add=None):
    chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    for sampler in (*samplers, llama.llama_sampler_init_greedy()):
        (add or hooked("llama_sampler_chain_add"))(chain, sampler)
    return chain


def show(label, chain):
    stages = (llama.llama_sampler_chain_get(chain, at) for at in range(llama.llama_sampler_chain_n(chain)))
    print(f"{label}:", *(llama.llama_sampler_name(stage).decode() for stage in stages))


def draw(chain, size, favourites):
    data = (llama.llama_token_data * size)(*((token, token in favourites, 0) for token in range(size)))
    candidates = llama.llama_token_data_array(data, size, -1, False)
    llama.llama_sampler_apply(chain, ctypes.byref(candidates))
    token = candidates.data[candidates.selected].id
    llama.llama_sampler_accept(chain, token)
    return token


show("before a model", chain_of())
model = hooked("llama_model_load_from_file")(sys.argv[1].encode(), llama.llama_model_default_params())
vocab = llama.llama_model_get_vocab(model)
size = llama.llama_vocab_n_tokens(vocab)
show("plain", chain_of())
shortening = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
hooked("llama_sampler_chain_add")(shortening, llama.llama_sampler_init_top_k(10))
show("a draft's", shortening)
show("top-k that draws", chain_of(llama.llama_sampler_init_top_k(10), llama.llama_sampler_init_top_k(5)))
grammar = llama.llama_sampler_init_grammar(vocab, b'root ::= "western"', b"root")
spelling = chain_of(llama.llama_sampler_init_top_k(size), grammar)
show("with a grammar", spelling)
show("its clone", llama.llama_sampler_clone(spelling))
show("not through the hooks, cloned", llama.llama_sampler_clone(chain_of(add=llama.llama_sampler_chain_add)))

texts = [llama.llama_vocab_get_text(vocab, token).decode() for token in range(size)]
pieces = {texts.index("west"), texts.index("ern")}
print("".join(texts[draw(spelling, size, pieces)] for _ in range(2)))
bans = (llama.llama_logit_bias * 2)(*((texts.index(text), -math.inf) for text in "Āq"))  # NUL and a letter
banning = chain_of(llama.llama_sampler_init_logit_bias(size, 2, bans))
llama.llama_sampler_accept(banning, texts.index("west"))
print("a bias is no grammar:", texts[draw(banning, size, {texts.index("ern")})] != "ern")
hooked("llama_model_free")(model)
llama.llama_sampler_free(spelling)
