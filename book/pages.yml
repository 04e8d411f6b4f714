# Optional settings for each page, by docname.
#
# keywords: phrases that readers type and the title lacks: synonyms, other frameworks' names and
#   symptoms. A query that equals one ranks the page first. Letter case, word order, punctuation and
#   plurals are ignored. An algorithm's page has its name, its first authors and its dialects unlisted.
# description: replaces the leading sentences of the page's first paragraph.

book/algorithms:
  keywords: [list of optimizers, optimizer overview, catalogue, family tree, cheat sheet]
book/api:
  keywords: [API, docstrings]
  description: Every public function and class of the optim_ref package, with its arguments.
book/citing:
  keywords: [citation, BibTeX, LaTeX, Typst, pseudocode, algorithm2e, algpseudocode, bibliography]
  description: How to cite an optimizer, copy its listing as LaTeX or Typst with BibTeX, and link to one of its lines.
book/course:
  keywords: [syllabus, tutorial, beginner, lecture notes, teaching, prerequisites, exercises, homework]
book/gallery:
  keywords: [gallery, compare loss landscapes, 3-D loss surface, training curves]
book/glossary:
  keywords: [definitions, terminology]
book/installation:
  keywords: [install, pip install, getting started, setup, download, Colab, Binder, ModuleNotFoundError]
book/notation:
  keywords: [symbols]
book/gallery:
  keywords: [loss landscape, loss surface, visualize loss, compare optimizers, trajectory, 3D]
book/playground:
  keywords: [interactive demo, animation, visualize optimizers, Rosenbrock, test functions]
book/verification:
  keywords: [verification, correctness]

docs/adding:
  keywords: [contribute a new optimizer]
  description: "How to add an optimizer to the book: its rule, bibliography entry, reference implementation and notebook."
docs/benchmarking:
  keywords: [run_benchmark, hyperparameter search, random search]
docs/benchmarks:
  keywords: [speed, timings, throughput]
  description: Measured timings of optimizer steps, loss landscapes, sweeps and live figures, each beside a peer's and with its command.
docs/bounds:
  keywords: [compute_worst_case, performance estimation problem, PEP, PEPit, semidefinite program]
docs/contributing:
  keywords: [build the book, PDF, GitHub Pages]
docs/dialects:
  keywords: [supported frameworks]
docs/export:
  keywords: [standalone, single file, code generation]
docs/landscapes:
  keywords: [loss landscape, loss surface]
docs/rules:
  keywords: [rule language, decorator]
docs/sweeps:
  keywords: [grid search, hyperparameter sweep]
docs/tools:
  keywords: [command line, CLI]
docs/training:
  keywords:
    [PyTorch, torch, torch.optim, param groups, per-layer learning rate, closure, FSDP, DDP, distributed training, multi-GPU,
     CUDA graphs, torch.compile, fused, foreach]
  description: Train a PyTorch model with any of the book's algorithms, with param groups, schedulers, sparse gradients, half precision and FSDP2.

notebooks/algorithms/adam:
  keywords: [adaptive moment estimation, bias correction, beta1, beta2, betas]
notebooks/algorithms/adamw:
  keywords: [decoupled weight decay, Adam vs AdamW]
notebooks/algorithms/asgd:
  keywords: [Polyak averaging, Polyak-Ruppert, iterate averaging, weight averaging]
notebooks/algorithms/dog:
  keywords: [distance over gradients]
notebooks/algorithms/ftrl:
  keywords: [follow the regularized leader]
notebooks/algorithms/galore:
  keywords: [low-rank projection]
notebooks/algorithms/heavy_ball:
  keywords: [Polyak momentum, SGD with momentum, SGDM]
notebooks/algorithms/lbfgs:
  keywords: [BFGS, quasi-Newton, limited memory]
notebooks/algorithms/muon:
  keywords: [Newton-Schulz, orthogonalization]
notebooks/algorithms/nesterov:
  keywords: [NAG, Nesterov accelerated gradient]
notebooks/algorithms/prodigy:
  keywords: [D-Adaptation, parameter-free]
notebooks/algorithms/radam:
  keywords: [rectified Adam]
notebooks/algorithms/sam:
  keywords: [sharpness-aware minimization]
notebooks/algorithms/sgd:
  keywords: [stochastic gradient descent, Robbins-Monro]

notebooks/course/acceleration:
  keywords: [acceleration, conjugate gradient, Chebyshev, lower bound]
notebooks/course/adaptivity:
  keywords: [adaptivity, adaptive methods, Adam vs SGD, heavy-tailed, diagonal preconditioning]
notebooks/course/choosing:
  keywords:
    [which optimizer, best optimizer, choose a learning rate, hyperparameter tuning, default learning rate,
     learning rate finder]
notebooks/course/comparison:
  keywords: [comparison, leaderboard, ranking]
notebooks/course/constraints:
  keywords: [proximal gradient, projected gradient, mirror descent, Frank-Wolfe, lasso, L1 regularization]
notebooks/course/convergence:
  keywords: [convergence proof, convergence rate, convex, strongly convex, Lipschitz, PL condition, Polyak-Łojasiewicz]
notebooks/course/curvature:
  keywords: [Newton's method, second order, saddle point, preconditioner, Hessian]
notebooks/course/diverged:
  keywords:
    [NaN, loss becomes NaN, NaN loss, inf loss, divergence, loss explodes, exploding gradients,
     vanishing gradients, loss spike, loss not decreasing, loss increasing, loss stuck, plateau,
     loss oscillates, learning rate too high, not converging, unstable training, debugging, troubleshooting]
  description: "Why a training loss diverges, spikes, turns NaN or stalls: a check, a likely cause and a fix for each symptom."
notebooks/course/natural_gradient:
  keywords: [Fisher information, K-FAC, Gauss-Newton, trust region]
notebooks/course/noise:
  keywords: [batch size, critical batch size, minibatch, gradient noise, noise floor]
notebooks/course/norms:
  keywords: [steepest descent, spectral norm, dual norm]
notebooks/course/precision:
  keywords:
    [mixed precision, half precision, fp16, bf16, float16, bfloat16, AMP, autocast, stochastic rounding,
     Kahan summation, underflow]
notebooks/course/scaling:
  keywords:
    [muP, μP, maximal update parametrization, hyperparameter transfer, large models, LLM, linear scaling rule,
     optimizer memory, out of memory, OOM]
notebooks/course/schedules:
  keywords:
    [warmup, scheduler, lr scheduler, lr schedule, learning rate decay, cosine annealing, cosine decay, WSD,
     cooldown, gradient clipping]
notebooks/course/step_size:
  keywords: [step size, learning rate, lr, gradient descent, condition number, ill-conditioned]
notebooks/course/train_your_model:
  keywords: [training loop, Hugging Face, HuggingFace, transformers Trainer, Lightning, LoRA, PEFT, fine-tuning]
  description: Recipes for using any of the book's optimizers in a plain PyTorch loop, Hugging Face Trainer, LoRA fine-tuning and Lightning.
notebooks/course/weight_decay:
  keywords: [L2 regularization, L2 penalty, regularization]
notebooks/course/your_own:
  keywords: [custom optimizer, implement an optimizer]

notebooks/frameworks/adam_epsilon:
  keywords: [epsilon, eps, Adam eps]
notebooks/frameworks/errata:
  keywords: [bugs in papers, documentation errors]
notebooks/frameworks/porting:
  keywords:
    [Keras, TensorFlow, tf, tf.keras, JAX, Flax, optax, Paddle, PaddlePaddle, migrate, convert,
     PyTorch vs TensorFlow, PyTorch vs Keras, PyTorch vs JAX, different results]
notebooks/frameworks/saving:
  keywords: [checkpoint, resume training, state_dict, load_state_dict, reproducibility]
notebooks/frameworks/sparse_updates:
  keywords: [embeddings, sparse gradients, LazyAdam, recommender]
notebooks/frameworks/storm_in_caffe2:
  keywords: [Caffe2]
notebooks/frameworks/testing:
  keywords: [unit test]

notebooks/landscapes/connectivity:
  keywords: [linear mode connectivity, loss barrier, permutation, Git Re-Basin, model merging]
notebooks/landscapes/normalisation:
  keywords: [random directions]
notebooks/landscapes/paths:
  keywords: [trajectory, PCA]
notebooks/landscapes/sharpness:
  keywords: [sharpness, edge of stability, Hessian eigenvalues, Hessian spectrum, progressive sharpening, flat minima]
notebooks/landscapes/skip_connections:
  keywords: [ResNet, residual connections]
notebooks/landscapes/your_model:
  keywords: [plot a loss landscape, visualize a loss landscape]
