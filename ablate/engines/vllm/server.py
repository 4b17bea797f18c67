"""The process in which vLLM runs. docs/measurements.md has the versions that its calls were read against."""

import traceback
from collections.abc import Sequence
from inspect import signature
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

from ablate.engines.choice import VLLM_RANKS
from ablate.engines.interface import Completion, Request, Sampling
from ablate.engines.stopping import Stopper
from ablate.engines.vllm.engine import GenerateCall, ServerConfig
from ablate.system.errors import AblateError, first_line


class Server:
    """vLLM's `LLM`, with the one adapter that it holds."""

    def __init__(self, config: ServerConfig) -> None:
        self._config, self._is_asleep = config, False
        self._stopper, self._request_ids = Stopper(config.decode), count()
        self.adapter: LoRARequest | None = None
        self.llm = LLM(**settings(config))
        self._sleep()

    def generate(self, call: GenerateCall) -> list[list[Completion]]:
        """Generate, and then sleep, unless the next call may continue from the prefix cache, which sleep drops."""
        if self._is_asleep and (call.requests or call.new_weights):
            self.llm.wake_up()  # first: the adapter's slot is among the weights
            self._is_asleep = False
        if call.new_weights:
            (self._replace_adapter if self._config.lora_rank else self._replace_model)(call.new_weights)
        asked = [(request, seed) for request in call.requests for seed in request.seeds]
        generate = self._generate_by_step if any(request.stop for request in call.requests) else self._generate_at_once
        completions = iter(generate(asked, call.sampling) if asked else ())
        if not any(request.keeps_cache for request in call.requests):
            self._sleep()
        return [[next(completions) for _ in request.seeds] for request in call.requests]

    def _generate_at_once(self, asked: list[tuple[Request, int]], sampling: Sampling) -> list[Completion]:
        outputs = self.llm.generate(
            [{"prompt_token_ids": list(request.prompt)} for request, _ in asked],
            [self._parameters(request, sampling, seed) for request, seed in asked],
            lora_request=self.adapter,
            use_tqdm=False,
        )
        return [
            self._completion(output.outputs[0], request.limit(sampling))
            for output, (request, _) in zip(outputs, asked, strict=True)
        ]

    def _generate_by_step(self, asked: list[tuple[Request, int]], sampling: Sampling) -> list[Completion]:
        """Take vLLM's steps here, and abort each completion that meets its stop rule, as vLLM does for its own."""
        engine, requests = self.llm.llm_engine, {}
        for request, seed in asked:
            name, prompt = f"stoppable-{next(self._request_ids)}", list(request.prompt)
            parameters = self._parameters(request, sampling, seed)
            engine.add_request(
                name, {"type": "token", "prompt_token_ids": prompt}, parameters, lora_request=self.adapter
            )
            requests[name] = request
        sampled: dict[str, list[int]] = {name: [] for name in requests}
        finished = {}
        while engine.has_unfinished_requests():
            for output in engine.step():
                name, so_far = output.request_id, output.outputs[0]
                for token in so_far.token_ids[len(sampled[name]) :]:
                    sampled[name].append(token)
                    if self._stopper.is_met(requests[name].stop, sampled[name]):
                        finished[name] = Completion(tuple(sampled[name]), _logprobs(so_far, sampled[name]), False)
                        engine.abort_request([name])
                        break
                if output.finished and name not in finished:
                    finished[name] = self._completion(so_far, requests[name].limit(sampling))
        return [finished[name] for name in requests]

    def _replace_adapter(self, folder: str) -> None:
        """Load an adapter under a new id and name. vLLM caches weights by the one and prefixes by the other."""
        engine, number = self.llm.llm_engine, self.adapter.lora_int_id + 1 if self.adapter else 1
        if self.adapter:
            engine.remove_lora(self.adapter.lora_int_id)
        self.adapter = LoRARequest(f"policy-{number}", number, folder)
        engine.add_lora(self.adapter)
        if (held := set(engine.list_loras())) != {number}:
            raise RuntimeError(f"it holds the adapters {sorted(held)} where it should hold {number} alone")

    def _replace_model(self, folder: str) -> None:
        """Load all weights anew, and forget the prefixes that the old ones computed."""
        self.llm.collective_rpc("reload_weights", kwargs={"weights_path": folder})
        if self._config.cache_bytes is None:
            self.llm.apply_model(_pack_head)
        if self.llm.reset_prefix_cache() is False:
            raise RuntimeError("it could not empty its prefix cache")

    def _parameters(self, request: Request, sampling: Sampling, seed: int) -> SamplingParams:
        return SamplingParams(
            seed=seed,
            temperature=sampling.temperature,
            max_tokens=request.limit(sampling),
            top_k=0,
            top_p=sampling.top_p,
            min_p=0.0,
            repetition_penalty=1.0,
            ignore_eos=True,  # its own idea of the end tokens; ours follow
            stop_token_ids=list(self._config.end_tokens),
            logprobs=0,  # of the sampled token alone
            detokenize=False,
        )

    def _completion(self, output: Any, limit: int) -> Completion:
        tokens = tuple(output.token_ids)
        truncated = tokens[-1] not in self._config.end_tokens
        if truncated and len(tokens) < limit:
            raise RuntimeError(f"it stopped a completion after {len(tokens)} tokens ({output.finish_reason})")
        return Completion(tokens, _logprobs(output, tokens), truncated)

    def _sleep(self) -> None:
        if self._config.sleeps and not self._is_asleep:
            self.llm.sleep(level=1)  # the weights go to the CPU's memory, and the KV cache is dropped
            self._is_asleep = True


def _logprobs(output: Any, tokens: Sequence[int]) -> tuple[float, ...]:
    """Return the log-probabilities of an output's first tokens."""
    return tuple(output.logprobs[position][token].logprob for position, token in enumerate(tokens))


def _pack_head(model: Any) -> None:
    """On a CPU the head multiplies with a packed copy of its weight, which a reload leaves stale if that is tied."""
    head = getattr(model, "language_model", model).lm_head
    head.quant_method.process_weights_after_loading(head)


def settings(config: ServerConfig) -> dict[str, Any]:
    """Return the arguments of `LLM`."""
    chosen: dict[str, Any] = {
        "model": config.folder,
        "dtype": config.dtype,
        "seed": 0,
        "skip_tokenizer_init": True,
        "language_model_only": True,  # the processors for images and sound would need the tokenizer
        "generation_config": "vllm",  # not the checkpoint's, with its top-k and its repetition penalty
        "logprobs_mode": "processed_logprobs",  # at the sampling temperature
        "enable_prefix_caching": True,
        "max_model_len": config.longest,
        "max_num_seqs": config.sequences,
        "max_num_batched_tokens": min(4096, config.sequences * config.longest),  # more fails its warm-up before 0.35
        "gpu_memory_utilization": config.memory_share,
        "enable_sleep_mode": config.sleeps,
        "kv_cache_memory_bytes": config.cache_bytes,
        "enforce_eager": config.cache_bytes is None,  # on a CPU
    }
    if config.lora_rank:
        slot = min(rank for rank in VLLM_RANKS if rank >= config.lora_rank)
        chosen |= {"enable_lora": True, "max_loras": 1, "max_lora_rank": slot}
    if config.lora_targets:
        chosen["lora_target_modules"] = config.lora_targets
    if "enable_extensible_kv_cache" in signature(LLM.__init__).parameters:
        chosen["enable_extensible_kv_cache"] = False  # it sizes itself by the free memory, which the trainer needs
    return chosen


def serve(connection: Connection) -> None:
    doing = "start"
    try:
        server = Server(connection.recv())
        connection.send(None)
        doing = "generate"
        while True:
            connection.send(server.generate(connection.recv()))
    except Exception as error:
        traceback.print_exc()
        fix = "If memory is the cause, change engine.memory_share. engine=native does without vLLM."
        connection.send(AblateError(f"vLLM failed to {doing}: {first_line(error)}. {fix} Its last words:"))
