# Models and data. docs/diagnosis.md explains the format.

- category: data-missing
  rank: error
  phrases:
    - "FileNotFoundError:*.parquet"
  cause: A data file is not on the node that reads it. The trainer's driver can land on any node.
  fix: Give the data with --data, which puts it on every node.
  retryable: false

- category: model-access
  rank: error
  phrases:
    - Cannot access gated repo
    - is not a local folder and is not a valid model identifier
    - Repository Not Found for url
  last_error:
    # vLLM logs these for a folder that it then loads.
    - Repo id must (be in the form|use alphanumeric chars)
    - DatasetNotFoundError|GatedRepoError|RevisionNotFoundError|40[13] Client Error.*huggingface
  cause: The model or data set does not exist under that name or path on this node, or needs a token.
  fix: Check --model and --data, accept the licence on the hub, and export HF_TOKEN.
  retryable: false

- category: hub-unavailable
  rank: error
  phrases:
    - HfHubHTTPError*Too Many Requests
    - HfHubHTTPError*Server Error
    - We couldn't connect to*to load the files
    - An error happened while trying to locate the file*on the Hub
  last_error:
    - '(Connect|Time-?out|SSL|Proxy|MaxRetry)\w*.*(huggingface|hf)\.co|LocalEntryNotFoundError|OfflineModeIsEnabled|CAS service error'
  cause: The Hugging Face hub did not answer, or limited the rate of requests.
  fix: Try again later. Export HF_TOKEN for a higher limit, or give --model and --data as paths.
  retryable: true

- category: model-unsupported
  rank: error
  last_error:
    - 'does not recognize this architecture|Model architectures .* are not supported|Unsupported architectures'
    - 'has no (SGlang|vLLM) implementation|Unrecognized (configuration class|processing class)|Tokenizer class \w+ does not exist'
    - 'Could not find the transformer layer class|(?i:(unsupported|unknown) model\b|model type .* not supported)'
    - '`rope_scaling` must be|trust_remote_code=True'
  cause: The image's transformers, engine or trainer does not know this model's architecture.
  fix: >-
    Use an image with newer releases that list the model. One that brings its own code needs
    trust_remote_code.
  retryable: false

- category: model-unsupported
  rank: error
  last_error:
    - ^KeyError
  raised_in: auto/configuration_auto\.py
  cause: The image's transformers does not know this model's type.
  fix: Use an image with a newer transformers.
  retryable: false

# A shared folder can show a file late.
- category: model-files
  rank: unknown
  last_error:
    - 'Error no file named|does not appear to have a file named|Cannot find any model weights|Unrecognized model in'
    - 'Can.t load (tokenizer|the configuration|\w+ processor)|Invalid repository ID or local directory'
    - 'No such file or directory: .*(config\.json|\.safetensors|latest_checkpointed_iteration|/\.metadata)'
    - 'Can.t find a valid checkpoint|does not exist or is an empty directory|is not a distributed checkpoint'
  cause: >-
    The model's or the checkpoint's folder is missing on this node, or lacks its config, weights or
    tokenizer.
  fix: >-
    Check the path on every node, and download it again if it is partial. A trainer's sharded
    checkpoint must be converted first: `clusterctl export`.
  retryable: true

- category: chat-template
  rank: error
  last_error:
    - chat_template is not set|TemplateError|jinja2\.exceptions\.|must provide a chat template
  cause: The tokenizer has no chat template, or its template refuses the data's turns.
  fix: >-
    Use an instruction-tuned model or give a template, and make each prompt a list of turns with
    role and content.
  retryable: false

- category: image-tokens
  rank: unknown
  last_error:
    - (Image|Video) features and (image|video) tokens do not match|multimodal tokens to \d+ placeholders
  cause: >-
    A sample's image tokens do not match its images. The prompt was cut, or the model wrote an image
    token itself.
  fix: >-
    Raise the prompt's length limit or leave long prompts out, use one placeholder for each image, and
    keep the model from sampling image tokens.
  retryable: true

- category: data-empty
  rank: error
  last_error:
    - dataloader is empty|num_samples should be a positive integer|EmptyDatasetError
  cause: The data has fewer rows than one batch, perhaps after long prompts were left out.
  fix: Lower the batch size, raise data.max_prompt_length, or give more rows.
  retryable: false

- category: data-format
  rank: error
  last_error:
    - 'KeyError: .(reward_model|ground_truth|data_source|prompt|messages|extra_info|label|text|content|role).$'
    - 'not in the dataset\. Current columns|Column .* doesn.t exist|DatasetGeneration\w*Error|CastError'
    - 'Arrow(Invalid|TypeError|NotImplementedError|CapacityError)|features can.t be aligned'
  cause: &data-cause The data cannot be read, or lacks a column or a layout that the trainer needs.
  fix: &data-fix >-
    Give it with --data, whose dry run shows the first row as the trainer gets it. verl needs prompt
    (a list of turns), data_source and reward_model.ground_truth, of one type in all rows.
  retryable: false

- category: data-format
  rank: unknown
  last_error:
    - ^(Key|Type|Index|Value|Assertion)Error|JSONDecodeError
  raised_in: utils/dataset/|slime/utils/data\.py
  cause: *data-cause
  fix: *data-fix
  retryable: true
