"""One decode step of a Hugging Face model. Its weights are random, so nothing is downloaded."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache

import bench

sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128}
config = AutoConfig.for_model("llama", num_hidden_layers=1, num_attention_heads=2, **sizes)
model = AutoModelForCausalLM.from_config(config).bfloat16().cuda().eval()

# A graph needs a cache whose arrays stay in place. `compare` sets its position back between turns
# of calls, so the 64 slots that the prompt leaves free are enough.
prompt = torch.randint(2, 256, (1, 8)).cuda()
cache = StaticCache(config=config, max_cache_len=8 + 64)
with torch.no_grad():
    token = model(prompt, past_key_values=cache).logits[:, -1:].argmax(-1)


@torch.no_grad()
def decode():
    return model(token, past_key_values=cache).logits


if __name__ == "__main__":
    print(bench.compare(decode, inputs=token))
