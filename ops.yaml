# The operator registry: the only place where an op is declared. After an edit, run
# `python -m tools.generate`. docs/development.md describes the fields.

# ---------------------------------------------------------------------------------------- dispatch

- op : moe_gate_dispatch
  args : (Tensor x, Tensor gate_logits, Tensor corr_bias, int64_t k, int64_t capacity, bool use_pad)
  output : Tensor(y), Tensor(combine_weights), Tensor(scatter_index), Tensor(expert_offset), Tensor(expert_id)
  infer_meta :
    func : MoeGateDispatchInferMeta
  kernel :
    func : moe_gate_dispatch
    data_type : x
    dtypes : &floats [float32, float64, float16, bfloat16]
  optional : corr_bias
  backward : moe_gate_dispatch_backward
  doc : |
    Choose each token's k experts and copy its row to each of them.

    A token takes its k best values of `gate_logits + corr_bias`, best first. Ties go to the lower
    expert, and NaN ranks highest. There is no softmax and no renormalisation. Each expert queues
    its pairs, by (choice, token) with padding and by (token, choice) without, and drops those
    past `capacity`. Row 0 is a real row, so only a weight of 0 marks a dropped pair.

    Gradients reach `x` and `gate_logits` through the pairs whose weight is not 0.
  describe :
    x : &x "[S, H] token rows."
    gate_logits : &gate_logits "[S, E] float32 scores, usually probabilities."
    corr_bias : &corr_bias "[E] float32, or None. It steers the choice, is not in the weights and gets no gradient."
    k : &k Choices per token, from 1 to E.
    capacity : &capacity The most rows that an expert keeps, C.
    use_pad : Whether every expert gets C rows. If not, it gets one for each pair, zero if dropped.
    y : "[E * C, H] with padding, else [S * k, H]. Unweighted copies of x; other rows are 0."
    combine_weights : &weights_out "[S, k] float32, the chosen values of gate_logits; 0 if dropped."
    scatter_index : "[k, S] int32, each pair's row in y; 0 if dropped."
    expert_offset : &offset_out "[E] int64, the inclusive running total of pairs per expert, before dropping."
    expert_id : &id_out "[S, k] int32, the chosen experts, also of dropped pairs."

- backward_op : moe_gate_dispatch_backward
  args : (Tensor x, Tensor gate_logits, Tensor combine_weights, Tensor scatter_index, Tensor expert_id, Tensor y_grad, Tensor combine_weights_grad)
  output : Tensor(x_grad), Tensor(gate_logits_grad)
  infer_meta : &gate_backward_meta
    func : DispatchBackwardInferMeta
    param : [x, gate_logits, y_grad, combine_weights_grad]
  kernel :
    func : moe_gate_dispatch_grad
    param : &gate_grad_param [combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad]
    data_type : x
  optional : y_grad, combine_weights_grad
  no_need_buffer : x, gate_logits

- op : moe_gate_dispatch_grad
  args : (Tensor combine_weights, Tensor scatter_index, Tensor expert_id, Tensor y_grad, Tensor combine_weights_grad, int64_t k, int64_t capacity, bool use_pad, int64_t num_experts = None)
  output : Tensor(x_grad), Tensor(gate_logits_grad)
  infer_meta :
    func : MoeGateDispatchGradInferMeta
  kernel :
    func : moe_gate_dispatch_grad
    param : *gate_grad_param
    data_type : y_grad
    dtypes : *floats
  optional : combine_weights_grad
  keyword_only : num_experts
  name_argument : false
  doc : |
    The gradient of `moe_gate_dispatch`, for use inside a `PyLayer`.

    A pair is live if its weight is not 0. `x_grad` sums the rows of `y_grad` of each token's live
    pairs, unweighted, and each live pair hands its weight's gradient to its expert's score.
  describe :
    combine_weights : &saved The forward op's output.
    scatter_index : *saved
    expert_id : *saved
    y_grad : &y_grad The gradient of y, in y's shape.
    combine_weights_grad : &weights_grad_in "[S, k] float32, or None for zeros."
    k : &same As in the forward op.
    capacity : *same
    use_pad : *same
    num_experts : E. Needed when use_pad is False or capacity is 0; otherwise y_grad's shape tells it.
    x_grad : &x_grad "[S, H], in y_grad's dtype."
    gate_logits_grad : &logits_grad "[S, E] float32."

- op : moe_gate_dispatch_permute
  args : (Tensor x, Tensor gate_logits, Tensor corr_bias, int64_t k, int64_t capacity, int64_t world_size)
  output : Tensor(y), Tensor(combine_weights), Tensor(scatter_index), Tensor(expert_offset), Tensor(expert_id)
  infer_meta :
    func : MoeGateDispatchPermuteInferMeta
  kernel :
    func : moe_gate_dispatch_permute
    data_type : x
    dtypes : *floats
  optional : corr_bias
  backward : moe_gate_dispatch_permute_backward
  doc : |
    Padded `moe_gate_dispatch`, with y laid out for one all-to-all per local expert.

    With L = E / world_size, expert e sits at `y[e % L, e // L]`. `scatter_index` is not permuted:
    it suits the rows after the exchange has restored expert order, and does not index this y.
  describe :
    x : *x
    gate_logits : *gate_logits
    corr_bias : *corr_bias
    k : *k
    capacity : *capacity
    world_size : The number of ranks, W. It must divide E.
    y : "[L, W, C, H]. Unweighted copies of x; other rows are 0."
    combine_weights : *weights_out
    scatter_index : "[k, S] int32, e * C + slot; 0 if dropped."
    expert_offset : *offset_out
    expert_id : *id_out

- backward_op : moe_gate_dispatch_permute_backward
  args : (Tensor x, Tensor gate_logits, Tensor combine_weights, Tensor scatter_index, Tensor expert_id, Tensor y_grad, Tensor combine_weights_grad, int64_t capacity, int64_t world_size)
  output : Tensor(x_grad), Tensor(gate_logits_grad)
  infer_meta : *gate_backward_meta
  kernel :
    func : moe_gate_dispatch_permute_grad
    param : &permute_grad_param [combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad, capacity, world_size]
    data_type : x
  optional : y_grad, combine_weights_grad
  no_need_buffer : x, gate_logits

- op : moe_gate_dispatch_permute_grad
  args : (Tensor combine_weights, Tensor scatter_index, Tensor expert_id, Tensor y_grad, Tensor combine_weights_grad, int64_t k, int64_t capacity, int64_t world_size)
  output : Tensor(x_grad), Tensor(gate_logits_grad)
  infer_meta :
    func : MoeGateDispatchPermuteGradInferMeta
  kernel :
    func : moe_gate_dispatch_permute_grad
    param : *permute_grad_param
    data_type : y_grad
    dtypes : *floats
  optional : combine_weights_grad
  name_argument : false
  doc : The gradient of `moe_gate_dispatch_permute`, for use inside a `PyLayer`.
  describe :
    combine_weights : *saved
    scatter_index : *saved
    expert_id : *saved
    y_grad : *y_grad
    combine_weights_grad : *weights_grad_in
    k : *same
    capacity : *same
    world_size : *same
    x_grad : *x_grad
    gate_logits_grad : *logits_grad

- op : moe_gate_dispatch_partial_nosoftmaxtopk
  args : (Tensor x, Tensor combine_weights, Tensor expert_id, int64_t k, int64_t capacity, int64_t num_experts, bool use_pad, int64_t expert_start_index, int64_t expert_end_index, bool reverse_token_drop)
  output : Tensor(y), Tensor(combine_weights_out), Tensor(scatter_index), Tensor(scatter_index_rev), Tensor(expert_offset), Tensor(expert_nums_local)
  infer_meta :
    func : MoeGateDispatchPartialInferMeta
  kernel :
    func : moe_gate_dispatch_partial
    data_type : x
    dtypes : *floats
  backward : moe_gate_dispatch_partial_backward
  doc : |
    Copy token rows to the local experts among those that the caller has chosen.

    Each local expert queues its pairs by (choice, token) and keeps `capacity` of them, which then
    take its rows in token order. A token may name one expert several times.

    Without padding the number of rows R depends on the data, so the op waits for the device once
    and cannot be captured in a CUDA graph. If it then keeps nothing, y is one row of zeros and
    `scatter_index_rev` is a 0-dimensional 0.

    Gradients reach `x` and `combine_weights` through the pairs whose output weight is not 0.
  describe :
    x : *x
    combine_weights : "[S, k] float32. Weights play no part in dropping."
    expert_id : "[S, k] int32. Ids outside [0, E) are neither served nor counted."
    k : *k
    capacity : *capacity
    num_experts : The number of experts on all ranks, E.
    use_pad : Whether every local expert gets C rows. If not, kept rows are packed with no gaps.
    expert_start_index : The first local expert.
    expert_end_index : One past the last local expert, at most E.
    reverse_token_drop : Keep the last C pairs of a queue instead of the first. Only without padding.
    y : "[R, H]. Unweighted copies of x; padding rows are 0."
    combine_weights_out : "[S, k] float32, the input weight; 0 if dropped or not local."
    scatter_index : "[k, S] int32, each pair's row in y; 0 if dropped or not local."
    scatter_index_rev : "[R] int32, each row's token; S on padding rows."
    expert_offset : "[E] int64, plain counts (no running total) for all experts, before dropping."
    expert_nums_local : "[E] int64, 0 if not local; else the count, capped at C only without padding."

- backward_op : moe_gate_dispatch_partial_backward
  args : (Tensor x, Tensor combine_weights_out, Tensor scatter_index, Tensor y_grad, Tensor combine_weights_out_grad)
  output : Tensor(x_grad), Tensor(combine_weights_grad)
  infer_meta :
    func : DispatchBackwardInferMeta
    param : [x, combine_weights_out, y_grad, combine_weights_out_grad]
  kernel :
    func : moe_gate_dispatch_partial_grad
    param : &partial_grad_param [combine_weights_out, scatter_index, y_grad, combine_weights_out_grad]
    data_type : x
  optional : y_grad, combine_weights_out_grad
  no_need_buffer : x

- op : moe_gate_dispatch_partial_nosoftmaxtopk_grad
  args : (Tensor combine_weights_out, Tensor scatter_index, Tensor scatter_index_rev, Tensor expert_offset, Tensor expert_nums_local, Tensor y_grad, Tensor combine_weights_out_grad, int64_t k, int64_t capacity, bool use_pad, int64_t expert_start_index, int64_t expert_end_index)
  output : Tensor(x_grad), Tensor(combine_weights_grad)
  infer_meta :
    func : MoeGateDispatchPartialGradInferMeta
    param : [combine_weights_out, scatter_index, y_grad, combine_weights_out_grad, k, capacity, use_pad, expert_start_index, expert_end_index]
  kernel :
    func : moe_gate_dispatch_partial_grad
    param : *partial_grad_param
    data_type : y_grad
    dtypes : *floats
  optional : combine_weights_out_grad
  name_argument : false
  doc : |
    The gradient of `moe_gate_dispatch_partial_nosoftmaxtopk`, for use inside a `PyLayer`.

    An index past the last row of `y_grad` adds nothing to `x_grad`.
  describe :
    combine_weights_out : *saved
    scatter_index : *saved
    scatter_index_rev : &unread The forward op's output. Not read.
    expert_offset : *unread
    expert_nums_local : *unread
    y_grad : *y_grad
    combine_weights_out_grad : *weights_grad_in
    k : *same
    capacity : *same
    use_pad : *same
    expert_start_index : *same
    expert_end_index : *same
    x_grad : *x_grad
    combine_weights_grad : "[S, k] float32; 0 where combine_weights_out is 0."

# ----------------------------------------------------------------------------------------- combine

- op : moe_combine
  args : (Tensor x, Tensor combine_weights, Tensor scatter_index)
  output : Tensor(y)
  infer_meta :
    func : MoeCombineInferMeta
  kernel :
    func : moe_combine
    data_type : x
    dtypes : *floats
  backward : moe_combine_backward
  doc : |
    Sum each token's expert rows, weighted.

    `y[s]` is the sum over j of `combine_weights[s, j] * x[scatter_index[s, j]]`. A pair of weight 0
    adds nothing, even if its row holds NaN. Any other pair whose index is outside x raises.
    Gradients reach `x` and `combine_weights`.
  describe :
    x : &rows "[R, H] expert outputs."
    combine_weights : &combine_weights "[S, k], in x's dtype."
    scatter_index : &combine_index "[S, k] int32 rows of x: the transpose of what the dispatch ops return."
    y : &combined "[S, H], in x's dtype."

- backward_op : moe_combine_backward
  args : (Tensor x, Tensor combine_weights, Tensor scatter_index, Tensor y_grad)
  output : Tensor(x_grad), Tensor(combine_weights_grad)
  infer_meta :
    func : MoeCombineBackwardInferMeta
  kernel :
    func : moe_combine_backward
    data_type : x

- op : moe_combine_grad
  args : (Tensor x, Tensor combine_weights, Tensor scatter_index, Tensor y_grad)
  output : Tensor(x_grad), Tensor(weight_terms)
  infer_meta :
    func : MoeCombineGradInferMeta
  kernel :
    func : moe_combine_grad
    data_type : x
    dtypes : *floats
  name_argument : false
  doc : |
    The gradient of `moe_combine`, for use inside a `PyLayer`.

    Like Paddle's, it leaves the weights' gradient unreduced. Autograd does not build that tensor,
    so it is faster and needs less memory.
  describe :
    x : *same
    combine_weights : *same
    scatter_index : *same
    y_grad : *y_grad
    x_grad : &rows_grad "[R, H]. Pairs that share a row add up; unused rows are 0."
    weight_terms : "[S, k, H], y_grad[s] * x[scatter_index[s, j]], also for weight 0. Sum its last axis."

- op : moe_combine_no_weight
  args : (Tensor x, Tensor combine_weight, Tensor scatter_index, float epsilon = 1e-15)
  output : Tensor(y)
  infer_meta :
    func : MoeCombineNoWeightInferMeta
  kernel :
    func : moe_combine_no_weight
    data_type : x
    dtypes : *floats
  backward : moe_combine_no_weight_grad
  doc : |
    Sum each token's expert rows, unweighted.

    This is `moe_combine` with each weight replaced by 0 or 1. Only `x` gets a gradient.
  describe :
    x : *rows
    combine_weight : *combine_weights
    scatter_index : *combine_index
    epsilon : A pair is left out if its weight's magnitude is at most this, compared in float32.
    y : *combined

- backward_op : moe_combine_no_weight_grad
  args : (Tensor x, Tensor combine_weight, Tensor scatter_index, Tensor y_grad, float epsilon)
  output : Tensor(x_grad)
  infer_meta :
    func : MoeCombineNoWeightGradInferMeta
  kernel :
    func : moe_combine_no_weight_grad
    param : [combine_weight, scatter_index, y_grad, epsilon]
    data_type : x
  no_need_buffer : x
  doc : The gradient of `moe_combine_no_weight`, for use inside a `PyLayer`.
  describe :
    x : &shape_only As in the forward op. Only its shape and dtype are used.
    combine_weight : *same
    scatter_index : *same
    y_grad : *y_grad
    epsilon : *same
    x_grad : *rows_grad

# ---------------------------------------------------------------------------------- loss and norm

- op : cal_aux_loss
  args : (Tensor gate_prob, Tensor dispatch_mask, Tensor tokens_mask, Tensor dispatch_tokens_mask, int64_t num_experts, bool use_group, int64_t moe_k, float clip_min)
  output : Tensor(l_aux_loss), Tensor(seqlen_float), Tensor(ce)
  infer_meta :
    func : CalAuxLossInferMeta
  kernel :
    func : cal_aux_loss
    data_type : gate_prob
    dtypes : *floats
  optional : tokens_mask, dispatch_tokens_mask
  backward : cal_aux_loss_grad
  doc : |
    Compute the load-balancing loss.

        n0   = count of dispatch_tokens_mask, else sum of tokens_mask, else S * E / num_experts
        n    = max(n0, clip_min)
        f    = n0 / max(sum of tokens_mask, clip_min) if both masks are given and M != S, else 1
        g    = num_experts / moe_k if use_group, else num_experts
        ce   = dispatch_mask, summed over its rows, / n
        loss = f * g * sum(ce * gate_prob.sum(0) / n)

    Only the loss passes gradient, and only to `gate_prob`. As in Paddle, the gradient leaves out f.
  describe :
    gate_prob : "[S, E] routing probabilities. The masks do not apply to it: zero unused rows first."
    dispatch_mask : "[E] or [N, E] int64 counts of pairs per expert."
    tokens_mask : "[S] in gate_prob's dtype, or None."
    dispatch_tokens_mask : "[M] bool, or None."
    num_experts : Scales the loss; it need not equal E.
    use_group : Whether to divide the loss by moe_k.
    moe_k : Choices per token.
    clip_min : The floor of the token counts.
    l_aux_loss : The 0-dimensional loss, in gate_prob's dtype like the other outputs.
    seqlen_float : The 0-dimensional n.
    ce : "[E], each expert's pairs per token."

- backward_op : cal_aux_loss_grad
  args : (Tensor gate_prob, Tensor seqlen_float, Tensor ce, Tensor l_aux_loss_grad, int64_t num_experts, bool use_group, int64_t moe_k)
  output : Tensor(gate_prob_grad)
  infer_meta :
    func : CalAuxLossGradInferMeta
  kernel :
    func : cal_aux_loss_grad
    param : [seqlen_float, ce, l_aux_loss_grad, num_experts, use_group, moe_k]
    data_type : gate_prob
  no_need_buffer : gate_prob
  doc : The gradient of `cal_aux_loss`, for use inside a `PyLayer`.
  describe :
    gate_prob : *shape_only
    seqlen_float : *saved
    ce : *saved
    l_aux_loss_grad : The gradient of the loss, one element.
    num_experts : *same
    use_group : *same
    moe_k : *same
    gate_prob_grad : "[S, E], with l_aux_loss_grad * g * ce / n in every row."

- op : fused_rms_norm_ext
  args : (Tensor x, Tensor scale, float epsilon = 1e-5)
  output : Tensor(y), Tensor(invvar)
  infer_meta :
    func : RmsNormInferMeta
  kernel :
    func : rms_norm
    data_type : x
    dtypes : *floats
  backward : fused_rms_norm_ext_grad
  doc : |
    Normalise the last axis by its root mean square, and scale it.

    `x` and `scale` take any mix of float32, float16 and bfloat16, or float64 for both. Gradients
    reach both, from y only.
  describe :
    x : "[..., H], with H at least 1."
    scale : "[H]."
    epsilon : Added to the mean square.
    y : scale * invvar * x, in x's shape and scale's dtype.
    invvar : 1 / sqrt(mean(x * x) + epsilon) for each row, flat; float32, or float64 if x is.

- backward_op : fused_rms_norm_ext_grad
  args : (Tensor x, Tensor scale, Tensor invvar, Tensor y_grad, float epsilon)
  output : Tensor(x_grad), Tensor(scale_grad)
  infer_meta :
    func : RmsNormGradInferMeta
    param : &norm_grad_param [x, scale, invvar, y_grad]
  kernel :
    func : rms_norm_grad
    param : *norm_grad_param
    data_type : x
  doc : The gradient of `fused_rms_norm_ext`, for use inside a `PyLayer`.
  describe :
    x : *same
    scale : *same
    invvar : *saved
    y_grad : The gradient of y, in y's shape and dtype.
    epsilon : Not used, since invvar already holds it.
    x_grad : In x's shape and dtype.
    scale_grad : "[H], in scale's dtype."

# ------------------------------------------------------------------------------------- integer ops

- op : expand_modality_expert_id
  args : (Tensor expert_id, int64_t num_expert_per_modality, int64_t group_size, int64_t modality_offset, bool is_group_expert)
  output : Tensor(expert_id_out)
  infer_meta :
    func : ExpandModalityExpertIdInferMeta
  kernel :
    func : expand_modality_expert_id
    data_type : expert_id
    dtypes : &integers [int32, int64]
  doc : |
    Turn one modality's expert ids into ids among the experts of both modalities.

    Each rank holds n text experts, then n vision experts. For the id e in column j:

        e      = e + j * group_size if is_group_expert
        result = e // n * 2 * n + modality_offset * n + e % n if n > 0, else e

    An id that is negative, or whose result would reach 2^31, raises.
  describe :
    expert_id : "[S, k] ids."
    num_expert_per_modality : One modality's experts per rank, n; 0 for a text-only model.
    group_size : Experts per group.
    modality_offset : 0 for text, 1 for vision.
    is_group_expert : Whether column j holds ids within group j.
    expert_id_out : In expert_id's shape and dtype.

- op : build_src_rank_and_local_expert_id
  args : (Tensor expert_num_global_tensor, int64_t[] expert_num_global, int64_t num_local_experts)
  output : Tensor(src_rank), Tensor(local_expert_id)
  infer_meta :
    func : BuildSrcRankAndLocalExpertIdInferMeta
  kernel :
    func : build_src_rank_and_local_expert_id
    data_type : expert_num_global_tensor
    dtypes : [int64]
  doc : |
    Give each row of a buffer that is grouped by expert its rank and its local expert.

    The counts come twice, so that the output length is known without waiting for the device. If
    the two differ, the op raises.
  describe :
    expert_num_global_tensor : Rows per expert over all ranks, read flat.
    expert_num_global : The same counts, on the host.
    num_local_experts : Experts per rank.
    src_rank : "[sum of counts] int32, g // num_local_experts for each row of expert g."
    local_expert_id : "[sum of counts] int32, g % num_local_experts."

# Sets to -1 the ids of the pairs past ceil(capacity_factor * T * K / E) in their expert's queue,
# which is ordered by (choice, token).
- op : moe_limit_capacity
  wrapped : true
  args : (Tensor expert_ids, int64_t num_experts, float capacity_factor)
  output : Tensor(kept_ids)
  infer_meta :
    func : MoeLimitCapacityInferMeta
  kernel :
    func : moe_limit_capacity
    data_type : expert_ids
    dtypes : [int32]

- op : moe_limit_masked_capacity
  wrapped : true
  args : (Tensor expert_ids, Tensor num_tokens, int64_t num_experts, float capacity_factor)
  output : Tensor(kept_ids)
  infer_meta :
    func : MoeLimitMaskedCapacityInferMeta
  kernel :
    func : moe_limit_masked_capacity
    data_type : expert_ids
    dtypes : [int32]

- op : int_bincount
  args : (Tensor x, int64_t low, int64_t high, DataType dtype = None)
  output : Tensor(out)
  infer_meta :
    func : IntBincountInferMeta
  kernel :
    func : int_bincount
    param : [x, low]
    data_type : x
    dtypes : *integers
  doc : Count the elements equal to each integer in [low, high), ignoring all others.
  describe :
    x : Integers of any shape.
    low : The first value counted. It may be negative.
    high : One past the last value counted.
    dtype : int32 or int64, as a Paddle dtype, NumPy dtype or string; None means x's.
    out : "[high - low] counts."

# ------------------------------------------------------------------------------------------ router

- op : moe_route
  args : (Tensor logits, Tensor bias, int64_t k, str score_function = "softmax", bool normalize = k>1, float norm_min = 1.1920929e-7, float scaling_factor = 1.0, int64_t num_groups = 1, int64_t group_topk = None, int64_t group_score_k = 2)
  output : Tensor(expert_ids), Tensor(weights), Tensor(counts)
  infer_meta :
    func : MoeRouteInferMeta
  kernel :
    func : moe_route
    data_type : logits
    dtypes : &narrow_floats [float32, float16, bfloat16]
  optional : bias
  keyword_only : bias, score_function, normalize, norm_min, scaling_factor, num_groups, group_topk, group_score_k
  name_argument : false
  backward : moe_route_backward
  doc : |
    Choose each token's k experts from its logits, weight them, and count each expert's tokens.

        s       = score_function(logits), in float32
        c       = s + bias
        ids     = the k largest c within the group_topk best groups, best first
        weights = scaling_factor * s[ids] / (max(sum of s[ids], norm_min) if normalize else 1)

    Ties go to the lower expert or group, and NaN ranks highest. A softmax with no bias and no groups
    ranks by the logits, which gives the same order and is exact where s underflows. The gradient
    reaches `logits` through the weights, with the choice held fixed.

        ERNIE 4.5    moe_route(logits, k, bias=correction_bias, norm_min=1e-12)
        DeepSeek-V3  moe_route(logits, 8, bias=bias, score_function="sigmoid", num_groups=8,
                               group_topk=4, scaling_factor=2.5, norm_min=1e-20)
  describe :
    logits : "[..., E]."
    bias : *corr_bias
    k : *k
    score_function : "'softmax', 'sigmoid', or 'sqrtsoftplus', which is sqrt(log(1 + exp(z)))."
    normalize : Whether to divide the weights by their sum. None means k > 1, since a lone weight would be constant and pass no gradient.
    norm_min : The floor of that sum. The default is 2^-23.
    scaling_factor : Multiplies the weights.
    num_groups : The number of equal groups of adjacent experts. It must divide E.
    group_topk : How many groups a token may choose from. Needed if there are several.
    group_score_k : A group's score is the sum of its largest group_score_k values of c, or of all if it has fewer.
    expert_ids : "[..., k] int32."
    weights : "[..., k] float32."
    counts : "[E] int64, the tokens that chose each expert."

- backward_op : moe_route_backward
  args : (Tensor logits, Tensor expert_ids, Tensor weights_grad, str score_function, bool normalize, float norm_min, float scaling_factor)
  output : Tensor(logits_grad)
  infer_meta :
    func : ChosenWeightsGradInferMeta
    param : [logits, expert_ids, weights_grad]
  kernel :
    func : moe_route_backward
    data_type : logits

- op : moe_sequence_aux_loss
  wrapped : true
  args : (Tensor logits, int64_t k, str score_function, float coeff)
  output : Tensor(loss), Tensor(counts)
  infer_meta :
    func : MoeSequenceAuxLossInferMeta
  kernel :
    func : moe_sequence_aux_loss
    data_type : logits
    dtypes : *narrow_floats
  backward : moe_sequence_aux_loss_backward

- backward_op : moe_sequence_aux_loss_backward
  args : (Tensor logits, Tensor counts, Tensor loss_grad, int64_t k, str score_function, float coeff)
  output : Tensor(logits_grad)
  infer_meta :
    func : MoeSequenceAuxLossBackwardInferMeta
    param : [logits, loss_grad]
  kernel :
    func : moe_sequence_aux_loss_backward
    data_type : logits

# The whole router: moe_route on x @ weight + logit_bias, and moe_sequence_aux_loss over all tokens
# or over each sequence of x. The choices are added to `load`. A static graph cannot give a gradient
# to None, so a logit_bias of shape [0] stands for none.
#
# x_link is empty. A caller may make it share x's memory and use it in place of x. Then its gradient
# has x's shape, and is added to x's in the GEMM that computes that.
- op : moe_router
  wrapped : true
  args : (Tensor x, Tensor weight, Tensor logit_bias, Tensor bias, Tensor load, int64_t k, str score_function, bool normalize, float norm_min, float scaling_factor, int64_t num_groups, int64_t group_topk = None, int64_t group_score_k = 2, bool rank_by_logits = false, float loss_coeff = 0.0, bool sequence_loss = false, bool x_trains = true, bool weight_trains = true)
  output : Tensor(expert_ids), Tensor(weights), Tensor(loss), Tensor(logits), Tensor(loss_counts), Tensor(x_link), Tensor(new_load)
  inplace : (load -> new_load)
  infer_meta :
    func : MoeRouterInferMeta
    param : &router_param [x, weight, logit_bias, bias, load, k, score_function, normalize, norm_min, scaling_factor, num_groups, group_topk, group_score_k, rank_by_logits, loss_coeff, sequence_loss]
  kernel :
    func : moe_router
    param : *router_param
    data_type : x
    dtypes : *narrow_floats
  optional : logit_bias, bias
  backward : moe_router_backward

- backward_op : moe_router_backward
  args : (Tensor x, Tensor weight, Tensor logit_bias, Tensor expert_ids, Tensor logits, Tensor loss_counts, Tensor weights_grad, Tensor loss_grad, Tensor logits_grad, Tensor x_link_grad, str score_function, bool normalize, float norm_min, float scaling_factor, float loss_coeff, bool sequence_loss, bool x_trains, bool weight_trains)
  output : Tensor(x_grad), Tensor(weight_grad), Tensor(logit_bias_grad)
  infer_meta :
    func : MoeRouterBackwardInferMeta
    param : [x, weight, logit_bias, expert_ids, weights_grad, loss_grad, logits_grad, x_link_grad, x_trains, weight_trains]
  kernel :
    func : moe_router_backward
    param : [x, weight, expert_ids, logits, loss_counts, weights_grad, loss_grad, logits_grad, x_link_grad, score_function, normalize, norm_min, scaling_factor, loss_coeff, sequence_loss]
    data_type : x
  optional : logit_bias, weights_grad, loss_grad, logits_grad, x_link_grad

# The same, without what only training needs.
- op : moe_router_infer
  wrapped : true
  prepared : true
  args : (Tensor x, Tensor weight, Tensor logit_bias, Tensor bias, int64_t k, str score_function, bool normalize, float norm_min, float scaling_factor, int64_t num_groups, int64_t group_topk = None, int64_t group_score_k = 2, bool rank_by_logits = false, float loss_coeff = 0.0, bool sequence_loss = false)
  output : Tensor(expert_ids), Tensor(weights), Tensor(loss)
  infer_meta :
    func : MoeRouterInferenceInferMeta
  kernel :
    func : moe_router_infer
    data_type : x
    dtypes : *narrow_floats
  optional : logit_bias, bias

- op : moe_update_bias
  args : (Tensor bias, Tensor load, float rate = 0.001)
  output : Tensor(new_bias)
  infer_meta :
    func : MoeUpdateBiasInferMeta
  kernel :
    func : moe_update_bias
    data_type : bias
    dtypes : [float32]
  name_argument : false
  doc : |
    Step a router's bias towards balance, with no auxiliary loss.

    Call it once for each optimizer step, store the result with `bias.set_value`, and start the next
    load from zero.
  describe :
    bias : "[E]."
    load : "[E] int32, int64, float32 or float64: the counts of moe_route, summed over the step's micro-batches and all data-parallel ranks."
    rate : The size of the step.
    new_bias : bias + rate * sign(mean(load) - load).

# --------------------------------------------------------------------------- permute and unpermute

- op : moe_permute
  wrapped : true
  args : (Tensor hidden_states, Tensor scale, Tensor expert_routemap_topk, Tensor expert_prob_topk, int64_t num_experts, int64_t[] tokens_per_expert, int64_t padding_alignment, bool do_gather, bool using_ue8m0_scale, bool return_expert_indices, int64_t override_buffer_size)
  output : Tensor(rows), Tensor(rowmap), Tensor(row_probs), Tensor(row_scales), Tensor(row_experts)
  infer_meta :
    func : MoePermuteInferMeta
  kernel :
    func : moe_permute
    param : [hidden_states, scale, expert_routemap_topk, expert_prob_topk, tokens_per_expert, padding_alignment, override_buffer_size]
    data_type : hidden_states
    dtypes : &movable [float32, float16, bfloat16, float8_e4m3fn, float8_e5m2]
  optional : scale
  backward : moe_permute_backward

- backward_op : moe_permute_backward
  args : (Tensor hidden_states, Tensor expert_routemap_topk, Tensor expert_prob_topk, Tensor rowmap, Tensor rows_grad, Tensor row_probs_grad)
  output : Tensor(hidden_states_grad), Tensor(expert_prob_topk_grad)
  infer_meta :
    func : CopiedRowsAndProbsGradInferMeta
    param : [hidden_states, expert_prob_topk, rows_grad, row_probs_grad]
  kernel :
    func : moe_permute_backward
    param : [expert_routemap_topk, rowmap, rows_grad, row_probs_grad]
    data_type : hidden_states
  optional : rows_grad, row_probs_grad
  no_need_buffer : hidden_states, expert_prob_topk

# Two entries, so that autograd keeps the rows only where the gradient needs them.
- op : moe_unpermute
  wrapped : true
  args : &unpermute_args (Tensor hidden_states_unzipped, Tensor zipped_expertwise_rowmap, Tensor expert_routemap_topk, Tensor token_prob_unzipped, int64_t total_zipped_tokens, int64_t num_experts)
  output : Tensor(tokens), Tensor(probs)
  infer_meta :
    func : MoeUnpermuteInferMeta
  kernel :
    func : moe_unpermute
    param : &unpermute_param [hidden_states_unzipped, zipped_expertwise_rowmap, expert_routemap_topk, token_prob_unzipped]
    data_type : hidden_states_unzipped
    dtypes : *narrow_floats
  backward : moe_unpermute_backward

- backward_op : moe_unpermute_backward
  args : &unpermute_grad_args (Tensor hidden_states_unzipped, Tensor zipped_expertwise_rowmap, Tensor expert_routemap_topk, Tensor token_prob_unzipped, Tensor tokens_grad, Tensor probs_grad)
  output : Tensor(hidden_states_unzipped_grad), Tensor(token_prob_unzipped_grad)
  infer_meta : &unpermute_grad_meta
    func : MoeUnpermuteBackwardInferMeta
    param : [hidden_states_unzipped, expert_routemap_topk, token_prob_unzipped, tokens_grad, probs_grad]
  kernel :
    func : moe_unpermute_backward
    param : [zipped_expertwise_rowmap, expert_routemap_topk, tokens_grad, probs_grad]
    data_type : hidden_states_unzipped
  optional : tokens_grad, probs_grad
  no_need_buffer : hidden_states_unzipped, token_prob_unzipped

- op : moe_unpermute_weighted
  wrapped : true
  args : *unpermute_args
  output : Tensor(tokens), Tensor(probs)
  infer_meta :
    func : MoeUnpermuteInferMeta
  kernel :
    func : moe_unpermute_weighted
    param : *unpermute_param
    data_type : hidden_states_unzipped
    dtypes : *narrow_floats
  backward : moe_unpermute_weighted_backward

- backward_op : moe_unpermute_weighted_backward
  args : *unpermute_grad_args
  output : Tensor(hidden_states_unzipped_grad), Tensor(token_prob_unzipped_grad)
  infer_meta : *unpermute_grad_meta
  kernel :
    func : moe_unpermute_weighted_backward
    data_type : hidden_states_unzipped
  optional : tokens_grad, probs_grad

# ---------------------------------------------------------------------------- TokenDispatcherUtils

- op : tokens_unzip_stable
  namespace : &dispatcher compat.TokenDispatcherUtils
  args : (Tensor x, Tensor xscale, Tensor expert_routemap_topk, Tensor expert_prob_topk, int64_t topk, int64_t num_experts, int64_t[] tokens_per_expert, int64_t padding_multiplex, bool fill_output = true)
  output : Tensor(rows), Tensor(rowmap), Tensor(row_probs), Tensor(row_scales)
  infer_meta :
    func : TokensUnzipStableInferMeta
  kernel :
    func : tokens_unzip_stable
    param : [x, xscale, expert_routemap_topk, expert_prob_topk, tokens_per_expert, padding_multiplex]
    data_type : x
    dtypes : &dispatched [bfloat16, float8_e4m3fn]
  optional : xscale
  doc : Copy each token to its experts' rows. This is `moe_permute` without autograd.
  describe :
    x : &tokens "[T, H] token rows."
    xscale : &scales "[T or more, W] float32 or packed int32 for float8 rows, else None. Any W is copied."
    expert_routemap_topk : &route "[T, K] int32 experts, each at most once in a row; -1 for an unused slot."
    expert_prob_topk : &slot_probs "[T, K] float32 or bfloat16. An unused slot's value is ignored."
    topk : Ignored.
    num_experts : &local_experts The experts on this rank, E.
    tokens_per_expert : &counts E counts without padding. One above the real count only makes more pads.
    padding_multiplex : &multiplex Each expert's rows are padded to a multiple of this many.
    fill_output : Whether to copy the rows and their scales.
    rows : "[U, H], by expert and then by token; pads are 0. [0, H] without fill_output."
    rowmap : &rowmap "[T, E] int32, the row of each (token, expert), or -1."
    row_probs : &row_probs "[U], each row's probability; 0 on pads."
    row_scales : "[U, W], 0 on pads; [0] without xscale or fill_output."

- op : tokens_unzip
  namespace : *dispatcher
  args : (Tensor x, Tensor expert_routemap_topk, Tensor expert_prob_topk, int64_t total_unzipped_tokens_num, int64_t topk, int64_t num_experts)
  output : Tensor(rows), Tensor(rowmap), Tensor(row_probs), Tensor(row_experts)
  infer_meta :
    func : TokensUnzipInferMeta
  kernel :
    func : tokens_unzip
    param : [x, expert_routemap_topk, expert_prob_topk]
    data_type : x
    dtypes : *dispatched
  doc : |
    Copy each token once for each of its experts, without grouping the rows by expert.

    Row t is token t, for its first used slot. Further slots take the rows from T on, by token and
    then by slot. A token with no used slot keeps row t, with probability 0 and expert -1.
  describe :
    x : *tokens
    expert_routemap_topk : *route
    expert_prob_topk : *slot_probs
    total_unzipped_tokens_num : &row_count The number of rows, U.
    topk : &topk K.
    num_experts : *local_experts
    rows : "[U, H]; spare rows are 0."
    rowmap : *rowmap
    row_probs : *row_probs
    row_experts : "[U] int32, each row's expert, or -1."

- op : tokens_guided_unzip
  namespace : *dispatcher
  args : (Tensor x, Tensor zipped_expertwise_rowmap, int64_t total_unzipped_token_num, int64_t num_experts)
  output : Tensor(rows)
  infer_meta :
    func : TokensGuidedUnzipInferMeta
  kernel :
    func : tokens_guided_unzip
    param : [x, zipped_expertwise_rowmap]
    data_type : x
    dtypes : [bfloat16, float32, float8_e4m3fn]
  doc : Copy each token to the rows that a rowmap gives it.
  describe :
    x : *tokens
    zipped_expertwise_rowmap : *rowmap
    total_unzipped_token_num : *row_count
    num_experts : *local_experts
    rows : "[U, H]; other rows are 0."

- op : probs_topk_guided_unzip
  namespace : *dispatcher
  args : (Tensor probs_topk, Tensor expert_routemap_topk, Tensor zipped_expertwise_rowmap, int64_t total_unzipped_token_num, int64_t num_experts, int64_t topk)
  output : Tensor(row_probs)
  infer_meta :
    func : ProbsTopkGuidedUnzipInferMeta
  kernel :
    func : probs_topk_guided_unzip
    param : [probs_topk, expert_routemap_topk, zipped_expertwise_rowmap]
    data_type : probs_topk
    dtypes : &summed [bfloat16, float32]
  doc : Copy each used slot's probability to the row that a rowmap gives it.
  describe :
    probs_topk : "[T, K]."
    expert_routemap_topk : *route
    zipped_expertwise_rowmap : *rowmap
    total_unzipped_token_num : *row_count
    num_experts : *local_experts
    topk : *topk
    row_probs : *row_probs

- op : tokens_unzip_gather
  namespace : *dispatcher
  args : (Tensor x, Tensor x_scale, Tensor zipped_expertwise_rowmap, int64_t expert_id, int64_t[] tokens_per_expert, int64_t padding_multiplex)
  output : Tensor(rows), Tensor(row_scales), Tensor(row_tokens)
  infer_meta :
    func : TokensUnzipGatherInferMeta
  kernel :
    func : tokens_unzip_gather
    data_type : x
    dtypes : *dispatched
  optional : x_scale
  doc : |
    Build one expert's rows alone, to save memory.

    It follows `tokens_unzip_stable(fill_output=False)`, with the same counts and padding.
  describe :
    x : *tokens
    x_scale : *scales
    zipped_expertwise_rowmap : *rowmap
    expert_id : The expert.
    tokens_per_expert : *counts
    padding_multiplex : *multiplex
    rows : "[P, H], where P is the expert's padded count; pads are 0."
    row_scales : "[P, W] in x_scale's dtype; [0, ceil(H / 128)] float32 if that is None."
    row_tokens : "[count] int64, not padded: each row's token, or -1."

- op : regroup_tokens
  namespace : *dispatcher
  args : (Tensor x, Tensor dout, Tensor expert_idx, int64_t expert_num, int64_t token_max_per_expert)
  output : Tensor(x_grouped), Tensor(dout_grouped)
  infer_meta :
    func : RegroupTokensInferMeta
  kernel :
    func : regroup_tokens
    data_type : x
    dtypes : [bfloat16]
  doc : Group the rows of two tensors by expert, keeping their order, with m rows for every expert.
  describe :
    x : "[R, H1]."
    dout : "[R, H2], in x's dtype."
    expert_idx : "[R] int32, each row's expert; -1 leaves the row out."
    expert_num : *local_experts
    token_max_per_expert : m, which is not rounded.
    x_grouped : "[E * m, H1]; other rows are 0."
    dout_grouped : "[E * m, H2]; other rows are 0."

- op : tokens_zip
  namespace : *dispatcher
  args : (Tensor unzipped_tokens, Tensor zipped_expertwise_rowmap, Tensor expert_routemap_topk, Tensor unzipped_token_probs, int64_t total_zipped_tokens, int64_t num_experts)
  output : Tensor(tokens), Tensor(probs)
  infer_meta :
    func : TokensZipInferMeta
  kernel :
    func : moe_unpermute
    param : [unzipped_tokens, zipped_expertwise_rowmap, expert_routemap_topk, unzipped_token_probs]
    data_type : unzipped_tokens
    dtypes : *summed
  doc : Sum each token's rows, unweighted. This is `moe_unpermute` without autograd.
  describe :
    unzipped_tokens : &unzipped "[U, H]. Pads are never read."
    zipped_expertwise_rowmap : *rowmap
    expert_routemap_topk : *route
    unzipped_token_probs : &row_values "[U] or [U, 1], float32 or bfloat16."
    total_zipped_tokens : &token_count The number of tokens, T.
    num_experts : *local_experts
    tokens : &zipped "[T, H]; 0 for a token with no row."
    probs : &zipped_probs "[T, K], the value of each slot's row, or 0."

- op : tokens_weighted_zip
  namespace : *dispatcher
  args : (Tensor unzipped_tokens, Tensor unzipped_token_probs, Tensor zipped_expertwise_rowmap, int64_t total_zipped_tokens, int64_t num_experts)
  output : Tensor(tokens)
  infer_meta :
    func : TokensWeightedZipInferMeta
  kernel :
    func : tokens_weighted_zip
    param : [unzipped_tokens, unzipped_token_probs, zipped_expertwise_rowmap]
    data_type : unzipped_tokens
    dtypes : [bfloat16]
  doc : Sum each token's rows, each times its probability.
  describe :
    unzipped_tokens : *unzipped
    unzipped_token_probs : *row_values
    zipped_expertwise_rowmap : *rowmap
    total_zipped_tokens : *token_count
    num_experts : *local_experts
    tokens : *zipped

- op : tokens_zip_unique_add
  namespace : *dispatcher
  wrapped : true
  args : (Tensor[] x_zipped, Tensor x_unzipped, Tensor idx_unzipped, int64_t zipped_rows, int64_t subbatch_rows)
  output : Tensor[](totals)
  inplace : (x_zipped -> totals)
  infer_meta :
    func : TokensZipUniqueAddInferMeta
  kernel :
    func : tokens_zip_unique_add
    param : [x_zipped, x_unzipped, idx_unzipped, zipped_rows]
    data_type : x_zipped
    dtypes : *summed

- op : tokens_zip_prob
  namespace : *dispatcher
  args : (Tensor[] unzipped_prob, Tensor zipped_expertwise_rowmap, Tensor dispatched_indices)
  output : Tensor(probs)
  infer_meta :
    func : TokensZipProbInferMeta
  kernel :
    func : tokens_zip_prob
    data_type : unzipped_prob
    dtypes : *summed
  doc : Give each slot the value of its row, from one tensor of values for each expert.
  describe :
    unzipped_prob : E tensors, each of its expert's padded length.
    zipped_expertwise_rowmap : *rowmap
    dispatched_indices : *route
    probs : *zipped_probs

- op : tokens_zip_prob_seq_subbatch
  namespace : *dispatcher
  wrapped : true
  args : (Tensor[] unzipped_prob, Tensor zipped_expertwise_rowmap, Tensor dispatched_indices, int64_t subbatch_rows)
  output : Tensor(probs)
  infer_meta :
    func : TokensZipProbSeqSubbatchInferMeta
  kernel :
    func : tokens_zip_prob
    param : [unzipped_prob, zipped_expertwise_rowmap, dispatched_indices]
    data_type : unzipped_prob
    dtypes : *summed

- op : tokens_unzip_slice
  namespace : *dispatcher
  wrapped : true
  args : (Tensor zipped_expertwise_rowmap, int64_t num_experts, int64_t total_unzipped_rows, int64_t start_idx, int64_t end_idx, int64_t num_tokens = None)
  output : Tensor(row_tokens)
  infer_meta :
    func : TokensUnzipSliceInferMeta
  kernel :
    func : tokens_unzip_slice
    param : [zipped_expertwise_rowmap, start_idx, end_idx]
    data_type : zipped_expertwise_rowmap
    dtypes : [int32]

- op : merge_subbatch_cast
  namespace : *dispatcher
  args : (Tensor[] x, DataType dtype)
  output : Tensor(out)
  infer_meta :
    func : MergeSubbatchCastInferMeta
  kernel :
    func : merge_subbatch_cast
    param : [x]
    data_type : x
    dtypes : *summed
  doc : Concatenate tensors along axis 0 into a new one, and cast it.
  describe :
    x : One or more tensors of one dtype and trailing shape.
    dtype : float32 or bfloat16, as a dtype or as its number in Paddle, 10 or 16.
    out : The pieces in order.

- op : fused_topk_to_multihot
  namespace : *dispatcher
  wrapped : true
  args : (Tensor expert_routemap_topk, Tensor expert_probability_topk, int64_t seqlen, int64_t topk, int64_t num_experts)
  output : Tensor(hot), Tensor(hot_probs)
  infer_meta :
    func : FusedTopkToMultihotInferMeta
  kernel :
    func : fused_topk_to_multihot
    param : [expert_routemap_topk, expert_probability_topk]
    data_type : expert_routemap_topk
    dtypes : [int32]
  optional : expert_probability_topk

- op : fused_multihot_prob_backto_topk
  namespace : *dispatcher
  args : (Tensor expert_routemap_topk, Tensor expert_probability_multihot, int64_t seqlen, int64_t topk, int64_t num_experts)
  output : Tensor(probs)
  infer_meta :
    func : FusedMultihotProbBacktoTopkInferMeta
  kernel :
    func : fused_multihot_prob_backto_topk
    param : [expert_routemap_topk, expert_probability_multihot]
    data_type : expert_probability_multihot
    dtypes : [float32]
  doc : Give each slot its expert's value. This is the gradient of `fused_topk_to_multihot`.
  describe :
    expert_routemap_topk : "[T, K] int32. An id outside [0, E) is unused, and so is one that a later slot repeats."
    expert_probability_multihot : "[T, E]."
    seqlen : *token_count
    topk : *topk
    num_experts : *local_experts
    probs : "[T, K]; 0 for an unused slot."

# ------------------------------------------------------------------------------ Transformer Engine

- op : te_permute_by_index
  namespace : &te compat.te
  wrapped : true
  args : (Tensor inp, Tensor routing_map, int64_t num_out_tokens)
  output : Tensor(rows), Tensor(row_id_map)
  infer_meta :
    func : TePermuteByIndexInferMeta
  kernel :
    func : te_permute_by_index
    param : [inp, routing_map]
    data_type : inp
    dtypes : *narrow_floats
  backward : te_permute_by_index_backward

- backward_op : te_permute_by_index_backward
  args : (Tensor inp, Tensor row_id_map, Tensor rows_grad)
  output : Tensor(inp_grad)
  infer_meta :
    func : CopiedRowsGradInferMeta
    param : [inp, rows_grad]
  kernel :
    func : te_permute_by_index_backward
    param : [row_id_map, rows_grad]
    data_type : inp
  no_need_buffer : inp

# Without num_out_tokens, each expert gets its declared count of rows, padded.
- op : te_permute_by_mask
  namespace : *te
  wrapped : true
  args : (Tensor inp, Tensor routing_map, Tensor probs, Tensor scale_inv, int64_t[] tokens_per_expert, int64_t align_size, int64_t num_out_tokens = None)
  output : Tensor(rows), Tensor(row_probs), Tensor(row_id_map), Tensor(row_scales), Tensor(pad_offsets), Tensor(padded_counts)
  infer_meta :
    func : TePermuteByMaskInferMeta
  kernel :
    func : te_permute_by_mask
    param : [inp, routing_map, probs, scale_inv, tokens_per_expert, align_size]
    data_type : inp
    dtypes : *movable
  optional : probs, scale_inv
  backward : te_permute_by_mask_backward

- backward_op : te_permute_by_mask_backward
  args : (Tensor inp, Tensor probs, Tensor row_id_map, Tensor pad_offsets, Tensor rows_grad, Tensor row_probs_grad)
  output : Tensor(inp_grad), Tensor(probs_grad)
  infer_meta :
    func : CopiedRowsAndProbsGradInferMeta
    param : [inp, probs, rows_grad, row_probs_grad]
  kernel :
    func : te_permute_by_mask_backward
    param : [row_id_map, pad_offsets, rows_grad, row_probs_grad]
    data_type : inp
  optional : probs, rows_grad, row_probs_grad
  no_need_buffer : inp

- op : te_permute_by_map
  namespace : *te
  wrapped : true
  args : (Tensor out_grad, Tensor row_id_map, Tensor pad_offsets, Tensor scale_inv, int64_t num_out_tokens)
  output : Tensor(rows), Tensor(row_scales)
  infer_meta :
    func : TePermuteByMapInferMeta
  kernel :
    func : te_permute_by_map
    param : [out_grad, row_id_map, pad_offsets, scale_inv]
    data_type : out_grad
    dtypes : *movable
  optional : pad_offsets, scale_inv

# Two entries, so that autograd keeps the rows only where the gradient needs them.
- op : te_unpermute
  namespace : *te
  wrapped : true
  args : (Tensor inp, Tensor row_id_map, Tensor pad_offsets, int64_t[] restore_shape, bool by_index)
  output : Tensor(out)
  infer_meta :
    func : TeUnpermuteInferMeta
  kernel :
    func : te_unpermute
    param : [inp, row_id_map, pad_offsets]
    data_type : inp
    dtypes : *narrow_floats
  optional : pad_offsets
  backward : te_unpermute_backward

- backward_op : te_unpermute_backward
  args : (Tensor inp, Tensor row_id_map, Tensor pad_offsets, Tensor out_grad)
  output : Tensor(inp_grad)
  infer_meta :
    func : TeUnpermuteBackwardInferMeta
    param : [inp, row_id_map, out_grad]
  kernel :
    func : te_unpermute_backward
    param : [row_id_map, pad_offsets, out_grad]
    data_type : inp
  optional : pad_offsets
  no_need_buffer : inp

- op : te_unpermute_weighted
  namespace : *te
  wrapped : true
  args : (Tensor inp, Tensor row_id_map, Tensor merging_probs, Tensor pad_offsets, int64_t[] restore_shape, bool by_index)
  output : Tensor(out)
  infer_meta :
    func : TeUnpermuteWeightedInferMeta
  kernel :
    func : te_unpermute_weighted
    param : [inp, row_id_map, merging_probs, pad_offsets]
    data_type : inp
    dtypes : *narrow_floats
  optional : pad_offsets
  backward : te_unpermute_weighted_backward

- backward_op : te_unpermute_weighted_backward
  args : (Tensor inp, Tensor row_id_map, Tensor merging_probs, Tensor pad_offsets, Tensor out_grad)
  output : Tensor(inp_grad), Tensor(merging_probs_grad)
  infer_meta :
    func : TeUnpermuteWeightedBackwardInferMeta
    param : [inp, merging_probs, out_grad]
  kernel :
    func : te_unpermute_weighted_backward
    data_type : inp
  optional : pad_offsets

- op : te_sort_chunks
  namespace : *te
  wrapped : true
  args : (Tensor inp, Tensor split_sizes, Tensor sorted_index, Tensor probs)
  output : Tensor(rows), Tensor(row_probs), Tensor(row_id_map)
  infer_meta :
    func : TeSortChunksInferMeta
  kernel :
    func : te_sort_chunks
    data_type : inp
    dtypes : *movable
  optional : probs
  backward : te_sort_chunks_backward

- backward_op : te_sort_chunks_backward
  args : (Tensor inp, Tensor probs, Tensor row_id_map, Tensor rows_grad, Tensor row_probs_grad)
  output : Tensor(inp_grad), Tensor(probs_grad)
  infer_meta :
    func : TeSortChunksBackwardInferMeta
    param : [inp, probs, rows_grad, row_probs_grad]
  kernel :
    func : te_sort_chunks_backward
    param : [row_id_map, rows_grad, row_probs_grad]
    data_type : inp
  optional : probs, rows_grad, row_probs_grad
  no_need_buffer : inp

- op : te_topk
  namespace : *te
  wrapped : true
  args : (Tensor logits, Tensor expert_bias, int64_t topk, bool use_pre_softmax, float scaling_factor, str score_function, bool bitmap, int64_t num_groups = None, int64_t group_topk = None)
  output : Tensor(probs), Tensor(routing_map), Tensor(expert_ids)
  infer_meta :
    func : TeTopkInferMeta
  kernel :
    func : te_topk
    param : [logits, expert_bias, topk, use_pre_softmax, scaling_factor, score_function, num_groups, group_topk]
    data_type : logits
    dtypes : *narrow_floats
  optional : expert_bias
  backward : te_topk_backward

- backward_op : te_topk_backward
  args : (Tensor logits, Tensor expert_ids, Tensor probs_grad, bool use_pre_softmax, float scaling_factor, str score_function)
  output : Tensor(logits_grad)
  infer_meta :
    func : AllWeightsGradInferMeta
    param : [logits, probs_grad]
  kernel :
    func : te_topk_backward
    data_type : logits

- op : te_aux_scores
  namespace : *te
  wrapped : true
  args : (Tensor logits, int64_t topk, str score_function, bool bitmap)
  output : Tensor(routing_map), Tensor(scores)
  infer_meta :
    func : TeAuxScoresInferMeta
  kernel :
    func : te_aux_scores
    param : [logits, topk, score_function]
    data_type : logits
    dtypes : *narrow_floats
  backward : te_aux_scores_backward

- backward_op : te_aux_scores_backward
  args : (Tensor logits, Tensor scores_grad, str score_function)
  output : Tensor(logits_grad)
  infer_meta :
    func : AllWeightsGradInferMeta
    param : [logits, scores_grad]
  kernel :
    func : te_aux_scores_backward
    data_type : logits

# The tensor, if given, stands for total_num_tokens. `slopes` is the loss's gradient by column.
- op : te_aux_loss
  namespace : *te
  wrapped : true
  args : (Tensor probs, Tensor tokens_per_expert, Tensor total_num_tokens_tensor, int64_t total_num_tokens, int64_t num_experts, int64_t topk, float coeff)
  output : Tensor(loss), Tensor(slopes)
  infer_meta :
    func : TeAuxLossInferMeta
  kernel :
    func : te_aux_loss
    data_type : probs
    dtypes : *narrow_floats
  optional : total_num_tokens_tensor
  backward : te_aux_loss_backward

- backward_op : te_aux_loss_backward
  args : (Tensor probs, Tensor slopes, Tensor loss_grad)
  output : Tensor(probs_grad)
  infer_meta :
    func : TeAuxLossBackwardInferMeta
    param : [probs, loss_grad]
  kernel :
    func : te_aux_loss_backward
    param : [slopes, loss_grad]
    data_type : probs
  no_need_buffer : probs

# ------------------------------------------------------------------------------------ quantisation

# An output that was not asked for is empty.
- op : fp8_quant_blockwise
  wrapped : true
  needs_float8 : true
  args : (Tensor x, float epsilon, bool input_transpose, bool output_scale_transpose, bool return_transpose_only, bool using_pow2_scale, bool using_ue8m0_scale, str quant_method, str output_type)
  output : Tensor(codes), Tensor(scales), Tensor(codes_t), Tensor(scales_t)
  infer_meta :
    func : Fp8QuantBlockwiseInferMeta
    param : [x, epsilon, input_transpose, output_scale_transpose, return_transpose_only, using_ue8m0_scale, quant_method, output_type]
  kernel :
    func : fp8_quant_blockwise
    param : [x, epsilon, output_scale_transpose, using_pow2_scale, using_ue8m0_scale, quant_method]
    data_type : x
    dtypes : [bfloat16, float16]

- op : fused_act_dequant
  needs_float8 : true
  name_argument : false
  args : (Tensor x, Tensor x_scale)
  output : Tensor(out)
  infer_meta : &dequant_meta
    func : DequantInferMeta
  kernel : &dequant_kernel
    func : dequant
    data_type : x
    dtypes : [float8_e4m3fn]
  doc : Multiply FP8 data by the scales of its 1x128 blocks. No activation is applied.
  describe :
    x : "[M, N] FP8 data."
    x_scale : "[M or more, ceil(N / 128)] float32, or packed as [M or more, ceil(N / 512)] int32."
    out : "[M, N] bfloat16, the float32 product rounded once."

- op : fused_weighted_swiglu_act_quant
  needs_float8 : true
  args : (Tensor x, Tensor prob = None, bool using_pow2_scaling = false)
  output : Tensor(codes), Tensor(scales)
  infer_meta : &weighted_swiglu_quant_meta
    func : WeightedSwigluQuantInferMeta
    param : [x, prob]
  kernel : &weighted_swiglu_quant_kernel
    func : weighted_swiglu_quant
    data_type : x
    dtypes : [bfloat16]
  doc : &weighted_swiglu_quant_doc |
    Quantise `silu(g) * u * prob` in 1x128 blocks, with no rounding on the way.

    A row of zeros gives FP8 data of 0 and scales of 1.
  describe : &weighted_swiglu_quant_names
    x : &gate_and_up "[..., 2I], flattened to R rows. The first half of a row is g, and the second is u."
    prob : "[R] or [R, 1] float32, or None."
    using_pow2_scaling : &pow2 Whether the scales are rounded up to powers of two.
    codes : "[R, I] float8_e4m3fn."
    scales : "[R, ceil(I / 128)] float32."

- op : fused_swiglu_weighted_bwd
  args : (Tensor o1, Tensor do2_s, Tensor unzipped_probs)
  output : Tensor(do1), Tensor(probs_grad), Tensor(o2_s)
  infer_meta :
    func : SwigluWeightedBwdInferMeta
  kernel : &swiglu_bwd_kernel
    func : swiglu_bwd
    data_type : o1
    dtypes : [bfloat16, float16, float32]
  doc : Compute the gradients of `silu(g) * u * prob`, and that value again, in one pass.
  describe :
    o1 : *gate_and_up
    do2_s : "[..., I] in o1's dtype, the gradient of the weighted value."
    unzipped_probs : "[..., 1] or [R] float32."
    do1 : The gradient of o1.
    probs_grad : "[..., 1] float32."
    o2_s : "[..., I], the weighted value."

- op : fused_stack_transpose_quant
  needs_float8 : true
  name_argument : false
  args : (Tensor[] x, bool transpose = true)
  output : Tensor(codes), Tensor(scales)
  infer_meta :
    func : StackTransposeQuantInferMeta
  kernel :
    func : stack_transpose_quant
    data_type : x
    dtypes : [bfloat16]
  doc : Stack weights and quantise them in 128x128 tiles. The scales are not rounded to powers of two.
  describe :
    x : &weight_list n tensors of [M, K], where M and K are multiples of 128.
    transpose : Whether to transpose each one first.
    codes : "[n * K, M] float8_e4m3fn if transposed, else [n * M, K]."
    scales : &tile_scales float32, one for each tile of the FP8 data.

- op : stack_quant
  wrapped : true
  needs_float8 : true
  args : (Tensor[] x, bool transpose, bool using_pow2_scaling, bool using_ue8m0_scale, bool output_scale_transpose)
  output : Tensor(fp8_data), Tensor(scales)
  infer_meta :
    func : StackTilesQuantInferMeta
    param : [x, transpose, using_ue8m0_scale, output_scale_transpose]
  kernel :
    func : stack_tiles_quant
    param : [x, transpose, using_pow2_scaling, output_scale_transpose]
    data_type : x
    dtypes : [bfloat16]

- op : transpose_split_quant
  wrapped : true
  needs_float8 : true
  args : (Tensor x, Tensor input_scales, Tensor[] outs, Tensor[] scales, bool pow_2_scales, bool wlch)
  output : Tensor[](filled_outs), Tensor[](filled_scales)
  inplace : (outs -> filled_outs), (scales -> filled_scales)
  infer_meta :
    func : SplitQuantInferMeta
    param : [x, input_scales, outs, scales, wlch]
  kernel :
    func : split_quant
    data_type : x
    dtypes : [bfloat16, float8_e4m3fn]
  optional : input_scales

- op : moe_gate_dispatch_and_quant
  needs_float8 : true
  name_argument : false
  args : (Tensor x, Tensor gate_logits, Tensor corr_bias, int64_t k, int64_t capacity, bool use_pad, bool use_pow2_scale)
  output : Tensor(out_fp8), Tensor(scale), Tensor(combine_weights), Tensor(scatter_index), Tensor(expert_offset), Tensor(expert_id)
  infer_meta :
    func : GateDispatchQuantInferMeta
    param : [x, gate_logits, corr_bias, k, capacity, use_pad]
  kernel :
    func : gate_dispatch_quant
    param : [x, gate_logits, corr_bias, capacity, use_pad, use_pow2_scale]
    data_type : x
    dtypes : [bfloat16]
  optional : corr_bias
  doc : |
    `moe_gate_dispatch`, with each token quantised once in 1x128 blocks on its way.

    There is no autograd. In a `PyLayer`, pass a bfloat16 gradient to `moe_gate_dispatch_grad`.
  describe :
    x : "[S, H] token rows, where H is a multiple of 128."
    gate_logits : *gate_logits
    corr_bias : *corr_bias
    k : *k
    capacity : *capacity
    use_pad : As in moe_gate_dispatch.
    use_pow2_scale : *pow2
    out_fp8 : float8_e4m3fn, in the shape of moe_gate_dispatch's y. Unused rows are 0.
    scale : "[rows, H / 128] float32. Those of unused rows are 1."
    combine_weights : *weights_out
    scatter_index : "[k, S] int32, each pair's row; 0 if dropped."
    expert_offset : *offset_out
    expert_id : *id_out

# ------------------------------------------------------------------------------------------ SwiGLU

- op : swiglu
  wrapped : true
  args : (Tensor x)
  output : Tensor(out)
  infer_meta :
    func : SwigluInferMeta
  kernel :
    func : swiglu
    data_type : x
    dtypes : *narrow_floats
  backward : swiglu_backward

- backward_op : swiglu_backward
  args : (Tensor x, Tensor out_grad)
  output : Tensor(x_grad)
  infer_meta :
    func : SwigluBackwardInferMeta
  kernel :
    func : swiglu_backward
    data_type : x

- op : weighted_swiglu
  wrapped : true
  args : (Tensor x, Tensor prob)
  output : Tensor(out)
  infer_meta :
    func : WeightedSwigluInferMeta
  kernel :
    func : weighted_swiglu
    data_type : x
    dtypes : *narrow_floats
  backward : weighted_swiglu_backward

- backward_op : weighted_swiglu_backward
  args : (Tensor x, Tensor prob, Tensor out_grad)
  output : Tensor(x_grad), Tensor(prob_grad)
  infer_meta :
    func : WeightedSwigluBackwardInferMeta
  kernel :
    func : weighted_swiglu_backward
    data_type : x

# SwiGLU of min(g, clamp_value) and of u clipped to that magnitude. Infinity is no clamp.
# `activation` and `alpha` can choose GPT-OSS's form, as in fused_moe_experts.
- op : clamped_swiglu
  wrapped : true
  args : (Tensor x, Tensor prob, float clamp_value, str activation = 'swiglu', float alpha = 1.702)
  output : Tensor(out)
  infer_meta :
    func : ClampedSwigluInferMeta
  kernel :
    func : clamped_swiglu
    data_type : x
    dtypes : *narrow_floats
  backward : clamped_swiglu_backward

- backward_op : clamped_swiglu_backward
  args : (Tensor x, Tensor prob, Tensor out_grad, float clamp_value, str activation, float alpha)
  output : Tensor(x_grad), Tensor(prob_grad)
  infer_meta :
    func : WeightedSwigluBackwardInferMeta
    param : [x, prob, out_grad]
  kernel :
    func : clamped_swiglu_backward
    data_type : x

# The same gradients by hand. Without recompute, `out` is empty.
- op : clamped_swiglu_bwd
  wrapped : true
  args : (Tensor x, Tensor prob, Tensor out_grad, float clamp_value, bool recompute, str activation = 'swiglu', float alpha = 1.702)
  output : Tensor(x_grad), Tensor(prob_grad), Tensor(out)
  infer_meta :
    func : ClampedSwigluBwdInferMeta
  kernel :
    func : clamped_swiglu_bwd
    param : [x, prob, out_grad, clamp_value, activation, alpha]
    data_type : x
    dtypes : *narrow_floats

# Packed scales are block-major, with their rows padded to a multiple of 4.
- op : clamped_swiglu_quant
  wrapped : true
  needs_float8 : true
  args : (Tensor x, Tensor prob, bool using_pow2_scaling, bool use_ue8m0, float clamp_value)
  output : Tensor(fp8_data), Tensor(scales)
  infer_meta :
    func : ClampedSwigluQuantInferMeta
    param : [x, prob, use_ue8m0, clamp_value]
  kernel :
    func : clamped_swiglu_quant
    data_type : x
    dtypes : [bfloat16]
  optional : prob

# ------------------------------------------------------------------------------------------- GEMMs

# Group sizes are the tensor group_sizes or, if that is None, listed_sizes. The gradient of an input
# that does not train is not computed, and is empty.
- op : grouped_matmul
  wrapped : true
  args : (Tensor x, Tensor weight, Tensor group_sizes, int64_t[] listed_sizes, bool trans_weight, bool x_trains, bool weight_trains)
  output : Tensor(out)
  infer_meta :
    func : GroupedMatmulInferMeta
    param : [x, weight, group_sizes, listed_sizes, trans_weight]
  kernel :
    func : grouped_matmul
    param : [x, weight, group_sizes, listed_sizes, trans_weight]
    data_type : x
    dtypes : *narrow_floats
  optional : group_sizes
  backward : grouped_matmul_backward

# The same GEMM, under kernel names that tell a profile that it is a dgrad.
- op : grouped_dgrad
  wrapped : true
  step : true
  args : (Tensor x, Tensor weight, Tensor group_sizes, int64_t[] listed_sizes, bool trans_weight)
  output : Tensor(out)
  infer_meta :
    func : GroupedMatmulInferMeta
  kernel :
    func : grouped_dgrad
    data_type : x
    dtypes : *narrow_floats
  optional : group_sizes

- backward_op : grouped_matmul_backward
  args : (Tensor x, Tensor weight, Tensor group_sizes, Tensor out_grad, int64_t[] listed_sizes, bool trans_weight, bool x_trains, bool weight_trains)
  output : Tensor(x_grad), Tensor(weight_grad)
  infer_meta :
    func : GroupedMatmulBackwardInferMeta
    param : [x, weight, out_grad, trans_weight, x_trains, weight_trains]
  kernel :
    func : grouped_matmul_backward
    param : [x, weight, group_sizes, out_grad, listed_sizes, trans_weight]
    data_type : x
  optional : group_sizes

- op : grouped_linear
  wrapped : true
  args : (Tensor x, Tensor weight, Tensor bias, Tensor group_sizes, int64_t[] listed_sizes, bool trans_weight, bool x_trains, bool weight_trains)
  output : Tensor(out)
  infer_meta :
    func : GroupedLinearInferMeta
    param : [x, weight, bias, group_sizes, listed_sizes, trans_weight]
  kernel :
    func : grouped_linear
    param : [x, weight, bias, group_sizes, listed_sizes, trans_weight]
    data_type : x
    dtypes : *narrow_floats
  optional : group_sizes
  backward : grouped_linear_backward

- backward_op : grouped_linear_backward
  args : (Tensor x, Tensor weight, Tensor group_sizes, Tensor out_grad, int64_t[] listed_sizes, bool trans_weight, bool x_trains, bool weight_trains)
  output : Tensor(x_grad), Tensor(weight_grad), Tensor(bias_grad)
  infer_meta :
    func : GroupedLinearBackwardInferMeta
    param : [x, weight, out_grad, trans_weight, x_trains, weight_trains]
  kernel :
    func : grouped_linear_backward
    param : [x, weight, group_sizes, out_grad, listed_sizes, trans_weight]
    data_type : x
  optional : group_sizes

- op : grouped_linear_into
  wrapped : true
  args : (Tensor x, Tensor weight, Tensor bias, Tensor group_sizes, Tensor out, int64_t[] listed_sizes, bool trans_weight, bool accumulate)
  output : Tensor(result)
  inplace : (out -> result)
  infer_meta :
    func : GroupedLinearIntoInferMeta
    param : [x, weight, bias, group_sizes, out, listed_sizes, trans_weight]
  kernel :
    func : grouped_linear_into
    data_type : x
    dtypes : *narrow_floats
  optional : bias, group_sizes

- op : grouped_wgrad
  wrapped : true
  args : (Tensor a, Tensor b, Tensor group_sizes, int64_t[] listed_sizes, DataType out_dtype = None)
  output : Tensor(out)
  infer_meta :
    func : GroupedWgradInferMeta
  kernel :
    func : grouped_wgrad
    param : [a, b, group_sizes, listed_sizes]
    data_type : a
    dtypes : *narrow_floats
  optional : group_sizes

- op : grouped_wgrad_into
  wrapped : true
  args : (Tensor a, Tensor b, Tensor group_sizes, Tensor out, int64_t[] listed_sizes, bool accumulate)
  output : Tensor(result)
  inplace : (out -> result)
  infer_meta :
    func : GroupedWgradIntoInferMeta
    param : [a, b, group_sizes, out, listed_sizes]
  kernel :
    func : grouped_wgrad_into
    data_type : a
    dtypes : *narrow_floats
  optional : group_sizes

- op : batched_gemm
  args : (Tensor lhs, Tensor rhs, int64_t[] batch_sizes, bool trans_lhs = false, bool trans_rhs = false)
  output : Tensor(out)
  infer_meta :
    func : BatchedGemmInferMeta
  kernel :
    func : batched_gemm
    data_type : lhs
    dtypes : *narrow_floats
  backward : batched_gemm_backward
  name_argument : false
  doc : |
    Multiply consecutive groups of rows, each by its own matrix. Gradients reach both inputs.

    | Flag | rhs | out | Group e |
    |---|---|---|---|
    | Neither | [E, K, N] | [M, N] | `lhs_e @ rhs[e]` |
    | trans_rhs | [E, N, K] | [M, N] | `lhs_e @ rhs[e].T` |
    | trans_lhs | [M, N] | [E, K, N] | `lhs_e.T @ rhs_e`, or zeros if it is empty |
  describe :
    lhs : "[M, K]."
    rhs : In lhs's dtype.
    batch_sizes : The E groups' row counts, which add up to M. Any may be 0.
    trans_lhs : Whether to transpose each group of lhs.
    trans_rhs : Whether to transpose each matrix of rhs. Not together with trans_lhs.
    out : In lhs's dtype.

- backward_op : batched_gemm_backward
  args : (Tensor lhs, Tensor rhs, Tensor out_grad, int64_t[] batch_sizes, bool trans_lhs, bool trans_rhs)
  output : Tensor(lhs_grad), Tensor(rhs_grad)
  infer_meta :
    func : BatchedGemmBackwardInferMeta
  kernel :
    func : batched_gemm_backward
    data_type : lhs

- op : fp8_grouped_linear
  wrapped : true
  needs_float8 : true
  args : (Tensor a, Tensor a_scale, Tensor b, Tensor b_scale, Tensor bias, Tensor group_sizes, int64_t[] listed_sizes, bool a_scale_transposed, DataType out_dtype = None)
  output : Tensor(out)
  infer_meta :
    func : Fp8GroupedLinearInferMeta
  kernel :
    func : fp8_grouped_linear
    data_type : a
    dtypes : &fp8 [float8_e4m3fn, float8_e5m2]
  optional : bias, group_sizes

- op : fp8_grouped_dgrad
  wrapped : true
  step : true
  needs_float8 : true
  args : (Tensor a, Tensor a_scale, Tensor b, Tensor b_scale, Tensor bias, Tensor group_sizes, int64_t[] listed_sizes, bool a_scale_transposed, DataType out_dtype = None)
  output : Tensor(out)
  infer_meta :
    func : Fp8GroupedLinearInferMeta
  kernel :
    func : fp8_grouped_dgrad
    data_type : a
    dtypes : [float8_e4m3fn, float8_e5m2]
  optional : bias, group_sizes

- op : fp8_grouped_linear_into
  wrapped : true
  needs_float8 : true
  args : (Tensor a, Tensor a_scale, Tensor b, Tensor b_scale, Tensor bias, Tensor group_sizes, Tensor out, int64_t[] listed_sizes, bool a_scale_transposed, bool accumulate)
  output : Tensor(result)
  inplace : (out -> result)
  infer_meta :
    func : Fp8GroupedLinearIntoInferMeta
    param : [a, a_scale, b, b_scale, bias, group_sizes, out, listed_sizes, a_scale_transposed]
  kernel :
    func : fp8_grouped_linear_into
    data_type : a
    dtypes : *fp8
  optional : bias, group_sizes

- op : fp8_grouped_wgrad
  wrapped : true
  needs_float8 : true
  args : (Tensor a, Tensor a_scale, Tensor b, Tensor b_scale, Tensor group_sizes, int64_t[] listed_sizes, DataType out_dtype = None)
  output : Tensor(out)
  infer_meta :
    func : Fp8GroupedWgradInferMeta
  kernel :
    func : fp8_grouped_wgrad
    data_type : a
    dtypes : *fp8
  optional : group_sizes

- op : fp8_grouped_wgrad_into
  wrapped : true
  needs_float8 : true
  args : (Tensor a, Tensor a_scale, Tensor b, Tensor b_scale, Tensor group_sizes, Tensor out, int64_t[] listed_sizes, bool accumulate)
  output : Tensor(result)
  inplace : (out -> result)
  infer_meta :
    func : Fp8GroupedWgradIntoInferMeta
    param : [a, a_scale, b, b_scale, group_sizes, out, listed_sizes]
  kernel :
    func : fp8_grouped_wgrad_into
    data_type : a
    dtypes : *fp8
  optional : group_sizes

- op : fp8_gemm
  wrapped : true
  needs_float8 : true
  args : (Tensor a, Tensor a_decode_scale, Tensor b, Tensor b_decode_scale, bool is_a_1d_scaled, bool is_b_1d_scaled, DataType out_dtype = None)
  output : Tensor(out)
  infer_meta :
    func : Fp8GemmInferMeta
  kernel :
    func : fp8_gemm
    data_type : a
    dtypes : *fp8

- op : fp8_gemm_into
  wrapped : true
  needs_float8 : true
  args : (Tensor a, Tensor a_decode_scale, Tensor b, Tensor b_decode_scale, Tensor out, bool is_a_1d_scaled, bool is_b_1d_scaled, bool accumulate)
  output : Tensor(result)
  inplace : (out -> result)
  infer_meta :
    func : Fp8GemmIntoInferMeta
    param : [a, a_decode_scale, b, b_decode_scale, out, is_a_1d_scaled, is_b_1d_scaled]
  kernel :
    func : fp8_gemm_into
    data_type : a
    dtypes : *fp8

- op : fp8_labelled_gemm
  wrapped : true
  needs_float8 : true
  args : (Tensor a, Tensor a_scale, Tensor b, Tensor b_scale, Tensor m_indices, Tensor out)
  output : Tensor(result)
  inplace : (out -> result)
  infer_meta :
    func : Fp8LabelledGemmInferMeta
  kernel :
    func : fp8_labelled_gemm
    data_type : a
    dtypes : *fp8

- op : labelled_gemm
  wrapped : true
  args : (Tensor a, Tensor b, Tensor m_indices, Tensor out, bool trans_b)
  output : Tensor(result)
  inplace : (out -> result)
  infer_meta :
    func : LabelledGemmInferMeta
  kernel :
    func : labelled_gemm
    data_type : a
    dtypes : *narrow_floats

# Group g has the first masked_m[g] rows of a[g]. a_scale is block-major: [ceil(K / 128), G, M].
- op : fp8_masked_gemm
  wrapped : true
  needs_float8 : true
  args : (Tensor a, Tensor a_scale, Tensor b, Tensor b_scale, Tensor masked_m, Tensor out)
  output : Tensor(result)
  inplace : (out -> result)
  infer_meta :
    func : Fp8MaskedGemmInferMeta
  kernel :
    func : fp8_masked_gemm
    data_type : a
    dtypes : *fp8

- op : fp8_grouped_quant
  wrapped : true
  needs_float8 : true
  args : (Tensor x, Tensor group_sizes, int64_t[] listed_sizes, str recipe, str output_type, bool rowwise, bool columnwise)
  output : Tensor(codes), Tensor(scales), Tensor(codes_t), Tensor(scales_t)
  infer_meta :
    func : Fp8GroupedQuantInferMeta
  kernel :
    func : fp8_grouped_quant
    param : [x, group_sizes, listed_sizes, recipe]
    data_type : x
    dtypes : [bfloat16, float16]
  optional : group_sizes

- op : fp8_weight_quant
  needs_float8 : true
  args : (Tensor weight, str recipe = 'block')
  output : Tensor(codes), Tensor(scales), Tensor(codes_t), Tensor(scales_t)
  infer_meta :
    func : Fp8WeightQuantInferMeta
  kernel :
    func : fp8_weight_quant
    data_type : weight
    dtypes : [bfloat16, float16]
  doc : Quantise stacked weights and their transposes, for the two passes of `fp8_grouped_gemm`.
  describe :
    weight : "[E, N, K], of any sizes."
    recipe : "'block' gives each 128x128 tile a scale that is a power of two. 'tensor' gives each weight one scale."
    codes : "[E, N, K] float8_e4m3fn."
    scales : "float32: [E, ceil(N / 128), ceil(K / 128)], or [E]."
    codes_t : "[E, K, N], the same FP8 data transposed."
    scales_t : Their scales.

# moe_router_infer with more inputs and outputs, which cost the host time even where absent or empty.
# `gate_weight` gives shared_weights = sigmoid(x @ gate_weight). A token whose `mask` is 0 is padding: it
# has ids of -1, shared_ids included, zeros in the other outputs, and no part in the loss. That includes
# z_loss_coeff times the mean square of logsumexp.
- op : moe_router_infer_ext
  wrapped : true
  args : (Tensor x, Tensor weight, Tensor logit_bias, Tensor bias, Tensor gate_weight, Tensor mask, int64_t k, str score_function, bool normalize, float norm_min, float scaling_factor, int64_t num_groups, int64_t group_topk = None, int64_t group_score_k = 2, bool rank_by_logits = false, float loss_coeff = 0.0, bool sequence_loss = false, float z_loss_coeff = 0.0, bool keep_logits = false)
  output : Tensor(expert_ids), Tensor(weights), Tensor(loss), Tensor(logits), Tensor(shared_ids), Tensor(shared_weights)
  infer_meta :
    func : MoeRouterInferenceExtInferMeta
  kernel :
    func : moe_router_infer_ext
    data_type : x
    dtypes : *narrow_floats
  optional : logit_bias, bias, gate_weight, mask

# fp8_weight_quant in place, under a name that stored graphs may hold. `digests` is left as it is.
- op : fp8_weight_refresh
  wrapped : true
  needs_float8 : true
  args : (Tensor weight, Tensor digests, Tensor codes, Tensor scales, Tensor codes_t, Tensor scales_t, str recipe)
  output : Tensor(new_digests), Tensor(new_codes), Tensor(new_scales), Tensor(new_codes_t), Tensor(new_scales_t)
  inplace : (digests -> new_digests), (codes -> new_codes), (scales -> new_scales), (codes_t -> new_codes_t), (scales_t -> new_scales_t)
  infer_meta :
    func : Fp8WeightRefreshInferMeta
  kernel :
    func : fp8_weight_refresh
    param : [weight, codes, scales, codes_t, scales_t, recipe]
    data_type : weight
    dtypes : [bfloat16, float16]

# Bring the copies of weights up to date. Each weight has 256 int64 digests, of at most `samples` of
# its 16-byte words, or of all if that is 0. It is converted again if one differs, as zeros do.
# `data` and `scales` hold fp8_weight_quant's outputs: two for each weight, the transposed one second.
# The copies are written, but are no outputs: that would double the call's host time, and raise their
# versions while backward passes hold them. So they must be contiguous, and the call eager.
- op : fp8_weights_refresh
  wrapped : true
  step : true
  needs_float8 : true
  args : (Tensor[] weights, Tensor[] digests, Tensor[] data, Tensor[] scales, str recipe, int64_t[] samples)
  output : Tensor[](new_digests)
  inplace : (digests -> new_digests)
  infer_meta :
    func : Fp8WeightsRefreshInferMeta
  kernel :
    func : fp8_weights_refresh
    data_type : weights
    dtypes : *narrow_floats

- op : rounded_weights_refresh
  wrapped : true
  step : true
  args : (Tensor[] weights, Tensor[] digests, Tensor[] rounded, int64_t[] samples)
  output : Tensor[](new_digests)
  inplace : (digests -> new_digests)
  infer_meta :
    func : RoundedWeightsRefreshInferMeta
  kernel :
    func : rounded_weights_refresh
    data_type : weights
    dtypes : [float32]

# Leaves `rounded` as it is, and has autograd take it for a cast of the float32 `master`.
- op : as_cast_of
  wrapped : true
  step : true
  args : (Tensor master, Tensor rounded)
  output : Tensor(out)
  inplace : (rounded -> out)
  infer_meta :
    func : AsCastOfInferMeta
  kernel :
    func : as_cast_of
    data_type : rounded
    dtypes : [bfloat16, float16]
  backward : as_cast_of_backward

- backward_op : as_cast_of_backward
  args : (Tensor out_grad)
  output : Tensor(master_grad)
  infer_meta :
    func : AsCastOfBackwardInferMeta
  kernel :
    func : as_cast_of_backward
    data_type : out_grad

# [E, N, K] to [E, K, N], typed uint8 as frozen weights are.
- op : fp8_transpose
  wrapped : true
  step : true
  needs_float8 : true
  args : (Tensor data)
  output : Tensor(out)
  infer_meta :
    func : Fp8TransposeInferMeta
  kernel :
    func : fp8_transpose
    data_type : data
    dtypes : [float8_e4m3fn, uint8]

# ------------------------------------------------------------------------------------ expert layer

# With the data and scales that fp8_weight_quant gives for w1 and w2, the GEMMs are FP8.
- op : moe_experts
  wrapped : true
  args : (Tensor x, Tensor expert_ids, Tensor weights, Tensor w1, Tensor w2, Tensor w1_codes, Tensor w1_scales, Tensor w1_codes_t, Tensor w1_scales_t, Tensor w2_codes, Tensor w2_scales, Tensor w2_codes_t, Tensor w2_scales_t, bool x_trains, bool w1_trains, bool w2_trains, int64_t max_rows = None)
  output : Tensor(y), Tensor(hidden), Tensor(pair_rows), Tensor(counts)
  infer_meta :
    func : MoeExpertsInferMeta
    param : [x, expert_ids, weights, w1, w2, w1_codes, w1_scales, w1_codes_t, w1_scales_t, w2_codes, w2_scales, w2_codes_t, w2_scales_t, max_rows]
  kernel :
    func : moe_experts
    param : [x, expert_ids, weights, w1, w2, w1_codes_t, w1_scales_t, w2_codes_t, w2_scales_t]
    data_type : x
    dtypes : *narrow_floats
  optional : w1_codes, w1_scales, w1_codes_t, w1_scales_t, w2_codes, w2_scales, w2_codes_t, w2_scales_t
  backward : moe_experts_backward

- backward_op : moe_experts_backward
  args : (Tensor x, Tensor weights, Tensor w1, Tensor w2, Tensor w1_codes, Tensor w1_scales, Tensor w2_codes, Tensor w2_scales, Tensor hidden, Tensor pair_rows, Tensor counts, Tensor y_grad, bool x_trains, bool w1_trains, bool w2_trains)
  output : Tensor(x_grad), Tensor(weights_grad), Tensor(w1_grad), Tensor(w2_grad)
  infer_meta :
    func : MoeExpertsBackwardInferMeta
    param : [x, weights, w1, w2, y_grad, x_trains, w1_trains, w2_trains]
  kernel :
    func : moe_experts_backward
    param : [x, weights, w1, w2, w1_codes, w1_scales, w2_codes, w2_scales, hidden, pair_rows, counts, y_grad]
    data_type : x
  optional : w1_codes, w1_scales, w2_codes, w2_scales

# The same with any activation, biases, FP8 tokens and shared experts, for x of [..., H]. Those are one
# expert that every token visits, unless `shared_ids` of [T, 1] gives it -1. A static graph cannot give a
# gradient to None, so a tensor of shape [0] can stand for it. A limit of 0 is none.
- op : moe_experts_ext
  wrapped : true
  args : (Tensor x, Tensor x_scales, Tensor expert_ids, Tensor weights, Tensor w1, Tensor w2, Tensor b1, Tensor b2, Tensor w1_data, Tensor w1_scales, Tensor w1_data_t, Tensor w1_scales_t, Tensor w2_data, Tensor w2_scales, Tensor w2_data_t, Tensor w2_scales_t, Tensor shared_ids, Tensor shared_weights, Tensor shared_w1, Tensor shared_w2, Tensor shared_b1, Tensor shared_b2, Tensor shared_w1_data, Tensor shared_w1_scales, Tensor shared_w1_data_t, Tensor shared_w1_scales_t, Tensor shared_w2_data, Tensor shared_w2_scales, Tensor shared_w2_data_t, Tensor shared_w2_scales_t, str recipe, str activation, float limit, float alpha, bool weigh_input, bool x_trains, bool w1_trains, bool w2_trains, bool shared_w1_trains, bool shared_w2_trains, bool biases_train, int64_t max_rows = None)
  output : Tensor(y), Tensor(hidden), Tensor(pair_rows), Tensor(counts), Tensor(shared_hidden)
  infer_meta :
    func : MoeExpertsExtInferMeta
  kernel :
    func : moe_experts_ext
    param : [x, x_scales, expert_ids, weights, w1, w2, b1, b2, w1_data_t, w1_scales_t, w2_data_t, w2_scales_t, shared_ids, shared_weights, shared_w1, shared_w2, shared_b1, shared_b2, shared_w1_data_t, shared_w1_scales_t, shared_w2_data_t, shared_w2_scales_t, recipe, activation, limit, alpha, weigh_input]
    data_type : w1
    dtypes : *narrow_floats
  optional : x_scales, b1, b2, shared_weights, shared_w1, shared_w2, shared_b1, shared_b2, w1_data, w1_scales, w1_data_t, w1_scales_t, w2_data, w2_scales, w2_data_t, w2_scales_t, shared_ids, shared_w1_data, shared_w1_scales, shared_w1_data_t, shared_w1_scales_t, shared_w2_data, shared_w2_scales, shared_w2_data_t, shared_w2_scales_t
  backward : moe_experts_ext_backward

- backward_op : moe_experts_ext_backward
  args : (Tensor x, Tensor x_scales, Tensor weights, Tensor w1, Tensor w2, Tensor b1, Tensor b2, Tensor w1_data, Tensor w1_scales, Tensor w2_data, Tensor w2_scales, Tensor shared_ids, Tensor shared_weights, Tensor shared_w1, Tensor shared_w2, Tensor shared_b1, Tensor shared_b2, Tensor shared_w1_data, Tensor shared_w1_scales, Tensor shared_w2_data, Tensor shared_w2_scales, Tensor hidden, Tensor pair_rows, Tensor counts, Tensor shared_hidden, Tensor y_grad, str recipe, str activation, float limit, float alpha, bool weigh_input, bool x_trains, bool w1_trains, bool w2_trains, bool shared_w1_trains, bool shared_w2_trains, bool biases_train)
  output : Tensor(x_grad), Tensor(weights_grad), Tensor(w1_grad), Tensor(w2_grad), Tensor(b1_grad), Tensor(b2_grad), Tensor(shared_weights_grad), Tensor(shared_w1_grad), Tensor(shared_w2_grad), Tensor(shared_b1_grad), Tensor(shared_b2_grad)
  infer_meta :
    func : MoeExpertsExtBackwardInferMeta
    param : [x, weights, w1, w2, b1, b2, shared_weights, shared_w1, shared_w2, shared_b1, shared_b2, y_grad, x_trains, w1_trains, w2_trains, shared_w1_trains, shared_w2_trains, biases_train]
  kernel :
    func : moe_experts_ext_backward
    param : [x, x_scales, weights, w1, w2, b1, b2, w1_data, w1_scales, w2_data, w2_scales, shared_ids, shared_weights, shared_w1, shared_w2, shared_b1, shared_b2, shared_w1_data, shared_w1_scales, shared_w2_data, shared_w2_scales, hidden, pair_rows, counts, shared_hidden, y_grad, recipe, activation, limit, alpha, weigh_input]
    data_type : w1
  optional : x_scales, b1, b2, shared_weights, shared_w1, shared_w2, shared_b1, shared_b2, w1_data, w1_scales, w2_data, w2_scales, shared_ids, shared_w1_data, shared_w1_scales, shared_w2_data, shared_w2_scales

# Its y alone, for a call that does not train, and with LoRA. In this op and the next two, a weight that
# has scales is the FP8 data that the pass reads: the transposes for a forward pass. With no ids, every
# token visits the only expert. With no weights, all are 1.
# With a `dtype`, this op first casts x to it, and y has it. Beside FP8 weights, float32 tokens, and any
# with LoRA, then pass through bfloat16.
- op : moe_experts_infer
  wrapped : true
  prepared : true
  args : (Tensor x, Tensor x_scales, Tensor expert_ids, Tensor weights, Tensor w1, Tensor w1_scales, Tensor b1, Tensor w1_lora_a, Tensor w1_lora_b, Tensor w2, Tensor w2_scales, Tensor b2, Tensor w2_lora_a, Tensor w2_lora_b, Tensor shared_ids, Tensor shared_weights, Tensor shared_w1, Tensor shared_w1_scales, Tensor shared_b1, Tensor shared_w1_lora_a, Tensor shared_w1_lora_b, Tensor shared_w2, Tensor shared_w2_scales, Tensor shared_b2, Tensor shared_w2_lora_a, Tensor shared_w2_lora_b, str recipe, str activation, float limit, float alpha, bool weigh_input, float lora_scale, int64_t max_rows = None, DataType dtype = None)
  output : Tensor(y)
  infer_meta :
    func : MoeExpertsInferInferMeta
  kernel :
    func : moe_experts_infer
    data_type : x
    dtypes : &expert_tokens [float32, float16, bfloat16, float8_e4m3fn]
  optional : x_scales, expert_ids, weights, w1_scales, b1, w1_lora_a, w1_lora_b, w2_scales, b2, w2_lora_a, w2_lora_b, shared_ids, shared_weights, shared_w1, shared_w1_scales, shared_b1, shared_w1_lora_a, shared_w1_lora_b, shared_w2, shared_w2_scales, shared_b2, shared_w2_lora_a, shared_w2_lora_b

# Training in steps, for routed or shared experts: the forward pass, all gradients but those of w1 and
# w2, and then each of those. An `addend` joins the per-token sum, of y or of x's gradient.
- op : moe_experts_fprop
  wrapped : true
  step : true
  args : (Tensor x, Tensor x_scales, Tensor expert_ids, Tensor weights, Tensor addend, Tensor w1, Tensor w1_scales, Tensor b1, Tensor w1_lora_a, Tensor w1_lora_b, Tensor w2, Tensor w2_scales, Tensor b2, Tensor w2_lora_a, Tensor w2_lora_b, str recipe, str activation, float limit, float alpha, bool weigh_input, float lora_scale, int64_t max_rows = None)
  output : Tensor(y), Tensor(hidden), Tensor(pair_rows), Tensor(counts), Tensor(lora_rows)
  infer_meta :
    func : MoeExpertsFpropInferMeta
  kernel :
    func : moe_experts_fprop
    data_type : x
    dtypes : *expert_tokens
  optional : x_scales, expert_ids, weights, addend, w1_scales, b1, w1_lora_a, w1_lora_b, w2_scales, b2, w2_lora_a, w2_lora_b

- op : moe_experts_dgrad
  wrapped : true
  step : true
  args : (Tensor x, Tensor weights, Tensor w1, Tensor w1_scales, Tensor b1, Tensor w1_lora_a, Tensor w1_lora_b, Tensor w2, Tensor w2_scales, Tensor b2, Tensor w2_lora_a, Tensor w2_lora_b, Tensor hidden, Tensor pair_rows, Tensor counts, Tensor lora_rows, Tensor y_grad, Tensor y_grad_scales, Tensor addend, str recipe, str activation, float limit, float alpha, bool weigh_input, float lora_scale, bool x_trains, bool w1_trains, bool w2_trains, bool biases_train, bool lora_trains)
  output : Tensor(x_grad), Tensor(weights_grad), Tensor(b1_grad), Tensor(b2_grad), Tensor(w1_lora_a_grad), Tensor(w1_lora_b_grad), Tensor(w2_lora_a_grad), Tensor(w2_lora_b_grad), Tensor(hidden_grad), Tensor(hidden_grad_scales), Tensor(activated), Tensor(activated_scales)
  infer_meta :
    func : MoeExpertsDgradInferMeta
  kernel :
    func : moe_experts_dgrad
    data_type : hidden
    dtypes : *narrow_floats
  optional : x, weights, w1_scales, b1, w1_lora_a, w1_lora_b, w2_scales, b2, w2_lora_a, w2_lora_b, pair_rows, counts, lora_rows, y_grad_scales, addend

- op : moe_experts_wgrad
  wrapped : true
  step : true
  args : (Tensor tokens, Tensor token_scales, Tensor kept, Tensor kept_scales, Tensor pair_rows, Tensor counts, Tensor out, str recipe, int64_t num_rows, bool tokens_first, bool accumulate)
  output : Tensor(weight_grad)
  inplace : (out -> weight_grad)
  infer_meta :
    func : MoeExpertsWgradInferMeta
  kernel :
    func : moe_experts_wgrad
    data_type : out
    dtypes : *narrow_floats
  optional : token_scales, pair_rows, counts

# ----------------------------------------------------------------------------------- FusedQuantOps

- op : fused_act_quant
  namespace : &quant compat.FusedQuantOps
  needs_float8 : true
  args : (Tensor x, bool transpose_output, bool padding_last_dim_to_8x, bool using_pow2_scaling)
  output : Tensor(codes), Tensor(scales)
  infer_meta :
    func : ActQuantInferMeta
    param : [x, transpose_output, padding_last_dim_to_8x]
  kernel :
    func : act_quant
    param : [x, transpose_output, using_pow2_scaling]
    data_type : x
    dtypes : [bfloat16]
  doc : Quantise x, or its transpose, in 1x128 blocks. No activation is applied.
  describe :
    x : "[..., N], flattened to [M, N]."
    transpose_output : &transpose_output Whether to transpose the values first, so that blocks run down their columns.
    padding_last_dim_to_8x : &pad_to_8 Whether to widen the FP8 data with zeros to a multiple of 8.
    using_pow2_scaling : *pow2
    codes : "[M, N] float8_e4m3fn, or [N, M] if transposed."
    scales : &row_major_scales "[rows, ceil(columns / 128)] float32, for the FP8 data's rows and columns."

- op : fused_act_dequant_transpose_act_quant
  namespace : *quant
  needs_float8 : true
  args : (Tensor x, Tensor xscale, bool padding_last_dim_to_8x, bool using_pow2_scaling)
  output : Tensor(codes), Tensor(scales)
  infer_meta :
    func : RequantTransposedInferMeta
    param : [x, xscale, padding_last_dim_to_8x]
  kernel :
    func : requant_transposed
    param : [x, xscale, using_pow2_scaling]
    data_type : x
    dtypes : [float8_e4m3fn]
  doc : Dequantise to float32, transpose, and quantise again in 1x128 blocks.
  describe :
    x : "[..., N] FP8 data, flattened to [M, N]."
    xscale : "[M or more, ceil(N / 128)] float32."
    padding_last_dim_to_8x : *pad_to_8
    using_pow2_scaling : *pow2
    codes : "[N, M] float8_e4m3fn."
    scales : "[N, ceil(M / 128)] float32."

- op : act_dequant
  namespace : *quant
  wrapped : true
  needs_float8 : true
  args : (Tensor x, Tensor xscale)
  output : Tensor(out)
  infer_meta : *dequant_meta
  kernel : *dequant_kernel

- op : fused_spaq
  namespace : *quant
  needs_float8 : true
  args : (Tensor x, Tensor prob, bool using_pow2_scaling)
  output : Tensor(codes), Tensor(scales)
  infer_meta : *weighted_swiglu_quant_meta
  kernel : *weighted_swiglu_quant_kernel
  optional : prob
  doc : *weighted_swiglu_quant_doc
  describe : *weighted_swiglu_quant_names

- op : fused_swiglu_act_quant
  namespace : *quant
  needs_float8 : true
  args : (Tensor x, Tensor y, bool transpose_output, bool to_e4m3, bool using_pow2_scaling, bool padding_last_dim_to_8x = false)
  output : Tensor(codes), Tensor(scales)
  infer_meta :
    func : SwigluQuantInferMeta
    param : [x, y, transpose_output, to_e4m3, padding_last_dim_to_8x]
  kernel :
    func : swiglu_quant
    param : [x, y, transpose_output, using_pow2_scaling]
    data_type : x
    dtypes : [bfloat16]
  optional : y
  doc : "`fused_act_quant` of `silu(g) * u`, with no rounding on the way. The last two flags are in the other order."
  describe :
    x : g as [..., I] if y is given, else g and u side by side as [..., 2I]. It is flattened to R rows.
    y : u in x's shape and dtype, or None.
    transpose_output : *transpose_output
    to_e4m3 : Whether the FP8 data is float8_e4m3fn, and not float8_e5m2.
    using_pow2_scaling : *pow2
    padding_last_dim_to_8x : *pad_to_8
    codes : "[R, I], or [I, R] if transposed."
    scales : *row_major_scales

- op : swiglu_probs_bwd
  namespace : *quant
  wrapped : true
  args : (Tensor o1, Tensor do2_s, Tensor unzipped_probs)
  output : Tensor(do1), Tensor(probs_grad), Tensor(o2_s)
  infer_meta :
    func : SwigluProbsBwdInferMeta
  kernel : *swiglu_bwd_kernel

- op : swiglu_probs_bwd_in_place
  namespace : *quant
  wrapped : true
  args : (Tensor o1, Tensor do2_s, Tensor unzipped_probs)
  output : Tensor(probs_grad), Tensor(do1), Tensor(o2_s)
  inplace : (o1 -> do1), (do2_s -> o2_s)
  infer_meta :
    func : SwigluBwdInPlaceInferMeta
  kernel :
    func : swiglu_bwd_in_place
    data_type : o1
    dtypes : [bfloat16, float16, float32]

- op : fused_stack_quant
  namespace : *quant
  needs_float8 : true
  args : (Tensor[] x)
  output : Tensor(codes), Tensor(scales)
  infer_meta :
    func : StackQuantInferMeta
  kernel :
    func : stack_quant
    data_type : x
    dtypes : [bfloat16]
  doc : Stack weights and quantise them in 128x128 tiles. The scales are not rounded to powers of two.
  describe :
    x : *weight_list
    codes : "[n * M, K] float8_e4m3fn."
    scales : *tile_scales

# ---------------------------------------------------------------------------------- token exchange

- op : exchange_layout
  wrapped : true
  args : (Tensor topk_idx, int64_t num_experts, int64_t num_ranks)
  output : Tensor(num_tokens_per_rank), Tensor(num_tokens_per_expert), Tensor(is_token_in_rank)
  infer_meta :
    func : ExchangeLayoutInferMeta
  kernel :
    func : exchange_layout
    param : [topk_idx]
    data_type : topk_idx
    dtypes : *integers

# A copy of each token for each of its ranks, by rank and then by token, with that rank's own ids.
- op : exchange_pack
  wrapped : true
  args : (Tensor x, Tensor x_scales, Tensor is_token_in_rank, Tensor topk_idx, Tensor topk_weights, int64_t[] num_tokens_per_rank, int64_t experts_per_rank)
  output : Tensor(rows), Tensor(row_scales), Tensor(row_ids), Tensor(row_weights), Tensor(rowmap)
  infer_meta :
    func : ExchangePackInferMeta
  kernel :
    func : exchange_pack
    data_type : x
    dtypes : *movable
  optional : x_scales, topk_idx, topk_weights

# In place, since the caller of an asynchronous combine holds its result before the rows arrive.
- op : exchange_sum
  wrapped : true
  args : (Tensor rows, Tensor rowmap, Tensor out)
  output : Tensor(result)
  inplace : (out -> result)
  infer_meta :
    func : ExchangeSumInferMeta
  kernel :
    func : exchange_sum
    data_type : rows
    dtypes : *narrow_floats
