# The rollout engines, vLLM and SGLang. docs/diagnosis.md explains the format.

- category: rollout-stalled
  rank: lost-contact
  phrases:
    - watchdog timeout (self.watchdog_timeout=*self.soft=False)
    - watchdog timeout (self.watchdog_timeout=#)
    - "TimeoutError: RPC call to*timed out"
  last_error:
    - Engine iteration timed out|Timeout while flushing cache|Timed out waiting for engine core|RayChannelTimeoutError
  last_words:
    - No available shared memory broadcast block found
  cause: >-
    A worker of the rollout engine stopped answering. It hung in a kernel or a collective, or is
    still compiling or loading.
  fix: >-
    `clusterctl stacks` shows where it is, and `clusterctl rccl-check` rules the hosts out. Try without
    graphs (enforce_eager) or the custom all-reduce. If it is only slow, raise the timeout: vLLM's
    VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS or VLLM_ENGINE_READY_TIMEOUT_S, SGLang's --watchdog-timeout.
  retryable: true

- category: kv-cache-leak
  rank: error
  last_error:
    - memory leak detected
  cause: SGLang's own check found cache slots that no request holds, which is a bug of that release.
  fix: Try again. If it stays, use another release of SGLang, or --disable-radix-cache.
  retryable: true

- category: context-length
  rank: unknown
  last_error:
    - 'greater than the derived (max_model_len|context_length)|is smaller than max_model_len'
    - 'longer than the (maximum model length|model.s context length)|maximum context length|exceeds the model.s context'
    - 'max_tokens must be at least 1|max_token_len must be greater than the sequence length'
  cause: >-
    The length limits do not agree: a prompt and its response exceed the engine's or the trainer's
    limit on tokens, or that limit exceeds the model's.
  fix: >-
    Raise the limit that the message names (max_model_len, max_num_batched_tokens,
    ppo_max_token_len_per_gpu) to the prompt's plus the response's length, or shorten those to fit the model.
  retryable: true

- category: token-out-of-vocabulary
  rank: error
  last_error:
    - Token id \d+ is out of vocabulary
  cause: The model sampled a token id from its padded vocabulary, which the tokenizer does not have.
  fix: Try again. If it stays, mask the ids beyond the tokenizer's size, or lower the temperature or top_p.
  retryable: true

- category: sleep-mode
  rank: error
  last_error:
    - Sleep mode (is not supported|is only supported|can only be used)|cumem allocator is not available
  cause: This vLLM cannot sleep on this platform, which the trainer needs to share GPUs with it.
  fix: Use an image with a newer vLLM and ROCm, or give actor_rollout_ref.rollout.free_cache_engine=False.
  retryable: false

- category: sleep-mode
  rank: unknown
  last_error:
    - cumem_allocator
  cause: vLLM could not release or take back its GPU memory between rollout and training.
  fix: >-
    Lower actor_rollout_ref.rollout.gpu_memory_utilization and leave expandable_segments off. If it
    stays, use a newer vLLM and ROCm, or give actor_rollout_ref.rollout.free_cache_engine=False.
  retryable: true

- category: vllm-engine-version
  rank: error
  last_error:
    - VLLM_USE_V1
  cause: VLLM_USE_V1 chooses another of vLLM's two engines than the trainer or a setting needs.
  fix: >-
    Give --env VLLM_USE_V1=1, so that every Ray worker has it, and drop the settings that only the
    old engine has.
  retryable: false

- category: quantization
  rank: error
  last_error:
    - 'quantization is currently not supported|not divisible by weight quantization|Unknown quantization method'
    - 'not aligned with the quantized weight shape|[Qq]uantization method .* (is not supported|does not match)'
    - '(?i)(fp8|float8|fp4)\w*.{0,40}(not supported|only supported|not implemented)|Bfloat16 is only supported'
  cause: >-
    This GPU or engine does not support the model's quantization or data type, or not at this tensor
    parallelism.
  fix: >-
    Use the bfloat16 model or a format that this GPU supports, or a tensor parallelism that divides
    its blocks.
  retryable: false

- category: rollout-server-gone
  rank: lost-contact
  points_to: engine
  last_error:
    - '(Server error|Server Error|Max retries exceeded).{0,120}/(generate|health|get_model_info|flush_cache|update_weights|v1/|\w+_memory_occupation)'
    - 'No available workers|no_available_workers|openai\.APIConnectionError'
  cause: &gone-cause The rollout engines are gone, or never came up, so requests to them fail.
  fix: &gone-fix >-
    Look above for the engines' own error. If there is none, look in `dmesg` for the out-of-memory
    killer, and check that no proxy (http_proxy, no_proxy) or taken port is in the way.
  retryable: true

- category: rollout-server-gone
  rank: lost-contact
  points_to: engine
  last_error:
    - Connect(ion)?\w*Error|RemoteDisconnected|RemoteProtocolError|ReadError|ServerDisconnected|ReadTimeout
  raised_in: sglang|rollout|http_utils
  cause: *gone-cause
  fix: *gone-fix
  retryable: true
