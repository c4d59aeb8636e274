"""Code whose sizes depend on values. Each function takes a ``Net``, its input and a mask."""

import torch
import torch.nn.functional as F


def labels(x):
    return (x[:, 1] > 0).long() + (x[:, 2] > 0).long()


def write(x, index, values, **options):
    return x.clone().index_put_((index,), values, **options)


def add_in_place(self, x, mask):
    y = x.clone()
    y[mask] += self.layer(x[mask])
    return y


def write_to_views(self, x, mask):
    y = self.layer(x[mask])
    y[:, 0] = y[:, 1] + self.w[0]
    y.view(-1)[1:] *= 2
    y.narrow(1, 2, 1).add_(self.w[1])
    y[y > 0] = 0.5
    return y


def write_to_the_start(self, x, mask):
    y = x.new_ones(x.shape)
    y[: x[mask].shape[0]] = x[mask] * self.w
    return y


def experts(self, x, mask):
    gates, chosen = self.layer(x).softmax(-1).topk(2)
    routes, y = F.one_hot(chosen, 3).permute(2, 1, 0), torch.zeros_like(x)
    for expert in range(3):
        slot, token = torch.where(routes[expert])
        hidden = F.silu(self.layer(x[None, token].reshape(-1, 3)) * self.w[expert])
        y.index_add_(0, token, hidden * gates[token, slot, None])
    return y


def chosen_experts(self, x, mask):
    """The last index stands for no expert."""
    routes, y = F.one_hot(torch.where(mask, labels(x), 3), 4).T, torch.zeros_like(x)
    for expert in (routes.sum(1) > 0).nonzero():
        expert = expert[0]
        if expert == 3:
            continue
        [token] = torch.where(routes[expert])
        y.index_add_(0, token, self.layer(x[token]) * self.w[expert])
    return y


def skipped_experts(self, x, mask):
    y = torch.zeros_like(x)
    for expert in range(2):
        token = (mask & (labels(x) == expert)).nonzero()[:, 0]
        if token.numel() == 0:
            continue
        y[token] += self.layer(x[token]) * self.w[expert]
    if mask.any():
        y[mask] = y[mask] - x[mask].amax(0)
    return y


def loss_if_any(self, x, mask):
    chosen = self.layer(x[mask])
    return chosen.max() if len(chosen) else self.w.sum() * 0


def counted_rows(self, x, mask):
    total = self.w
    for place, column in enumerate((x[0] * self.w > 0).nonzero()):
        total = total + x[:, column[0]].sum() * place
    return total


def forces(self, x, mask):
    """Minus the gradient of an energy, over the pairs of rows that are near each other."""
    x = x.requires_grad_() if not x.requires_grad else x
    first, second = (torch.cdist(x, x) < 2).triu(1).nonzero(as_tuple=True)
    energy = self.layer((x[first] - x[second]) / (x[first] - x[second]).norm(dim=1)[:, None])
    return -torch.autograd.grad(energy.square().sum(), x, create_graph=True)[0]


def sorted_experts(self, x, mask):
    chosen = labels(x)
    counts = torch.zeros(x.shape[0], 3).scatter(1, chosen[:, None], 1).long().sum(0).tolist()
    order = chosen.sort(stable=True).indices
    parts = [self.layer(part) * self.w[i] for i, part in enumerate(x[order].split(counts))]
    return torch.zeros_like(x).index_add(0, order, torch.cat(parts) * x[order, :1])


def stated_bound(self, x, mask):
    count = (x[0, 0].abs() * 2).long().item()
    torch._check(count >= 0)
    torch._check(count <= 20)
    return torch.arange(count) * self.w[0], torch.ones(count, 2).sum()


def attend(self, x, mask, **options):
    rows = self.layer(x[mask])[None]
    return F.scaled_dot_product_attention(rows, rows, x[mask][None], **options)


def in_a_branch(self, x, mask):
    rows = self.layer(x[mask])
    return torch.cond(x[0, 1] > 0, lambda y: y.softmax(0), lambda y: y * y.shape[0], (rows,))


def selecting_branches(self, x, mask):
    return torch.cond(x[0, 1] > 0, lambda y: y[y[:, 0] > 0], lambda y: y[y[:, 1] > 0] * 2, (x,))


class Centred(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad - (grad * ctx.saved_tensors[0]).mean(0)


# Their results and gradients do not depend on the rows that the mask leaves out.
OF_SELECTED_ROWS = {
    "pointwise": [
        lambda s, x, m: s.layer(x[m]).abs().log(),
        lambda s, x, m: s.w / x[m],
        lambda s, x, m: (x[m] * s.w).abs().sqrt() * x[m].abs().pow(s.w[0]),
        lambda s, x, m: torch.where(x[m] > 0, s.w, x[m]).log1p().nan_to_num(),
        lambda s, x, m: 7 // (labels(x) + m)[m] + F.one_hot(labels(x)[m], 3).sum(1),
        lambda s, x, m: F.normalize(s.layer(x[m])) + F.layer_norm(x[m], (3,), s.w, s.w),
        lambda s, x, m: (x[m][:, None] * s.layer(x[m])[None]).sum(1),
        lambda s, x, m: F.dropout(x[m], 0.0).half().float().type_as(x).t().flip(0),
    ],
    "counts": [
        lambda s, x, m: s.layer(x[m]).sum() / (x[m].shape[0] + 1),
        lambda s, x, m: x[m].sum(0) * x[m].numel() ** 0.5,
        lambda s, x, m: x[m].shape[0],
        lambda s, x, m: torch.arange(x[m].shape[0]) + x[m].new_full((x[m].shape[0],), 2),
        lambda s, x, m: x[m] @ s.layer(x[m]).T - torch.eye(x[m].shape[0]),
    ],
    "reductions": [
        lambda s, x, m: s.layer(x[m]).mean(0),
        lambda s, x, m: (x[m] * s.w).prod(0),
        lambda s, x, m: s.layer(x[m]).norm() + x[m].norm(1, 0, keepdim=True),
        lambda s, x, m: s.layer(x[m]).softmax(0) + x[m].log_softmax(0),
        lambda s, x, m: (x[m].cumsum(0).abs().log(), x[m].cumprod(0)),
        lambda s, x, m: ((x[m] > 0).all(0), (x[m] < 0).any(), x[m].count_nonzero(0)),
        lambda s, x, m: (*x[m].sort(0), x[m].argsort(0, descending=True)),
        lambda s, x, m: x[m].T @ s.layer(x[m]) + torch.einsum("ni,nj->ij", x[m], x[m] * s.w),
        attend,
        lambda s, x, m: attend(s, x, m, is_causal=True),
    ],
    "losses": [
        *(
            lambda s, x, m, how=how: F.cross_entropy(s.layer(x[m]), labels(x)[m], reduction=how)
            for how in ("mean", "sum", "none")
        ),
        lambda s, x, m: F.cross_entropy(
            x[m], labels(x)[m], s.w.detach().abs(), label_smoothing=0.2
        ),
        lambda s, x, m: F.nll_loss(x[m], labels(x)[m], ignore_index=1, reduction="sum"),
        lambda s, x, m: F.cross_entropy(s.layer(x[m]) @ x[m].T, torch.arange(x[m].shape[0])),
        lambda s, x, m: F.mse_loss(s.layer(x[m]), x[m]) + F.smooth_l1_loss(x[m], x[m] * s.w),
        lambda s, x, m: F.binary_cross_entropy(s.layer(x[m]).sigmoid(), (x[m] > 0).float()),
    ],
    "shapes": [
        lambda s, x, m: (x[m].flatten(), x[m].T.reshape(-1), x[m].view(-1, 1, 3).squeeze(1)),
        lambda s, x, m: (x[m][1:].sum(0), x[m][:-1].sum(0), x[m][:2].sum(0), x[m][1::2]),
        lambda s, x, m: torch.cat([x[m], s.w[None], s.layer(x[m])]).cumsum(0),
        lambda s, x, m: torch.cat([x[m], s.w.expand(x[m].shape[0], 3)], 1).sqrt().nan_to_num(),
        lambda s, x, m: (torch.stack([x[m], -x[m]]).flip(1), x[m].repeat(2, 1)),
        lambda s, x, m: (F.pad(x[m], (1, 0, 1, 2), value=3.0), x[m].repeat_interleave(2, 0)),
        lambda s, x, m: F.pad(x[m], (0, 0, 0, x.shape[0] - x[m].shape[0]), value=2.0),
        lambda s, x, m: F.conv1d(x[m][:, None], s.w[None, None], padding=1),
    ],
    "along other axes": [
        lambda s, x, m: (x[m].unfold(1, 2, 1), x[m].roll(1, 1)),
        lambda s, x, m: torch.searchsorted(s.w.sort().values, x[m]) + torch.bucketize(x[m], s.mean),
        lambda s, x, m: (x[m] @ s.layer(x[m]).T).diagonal(),
        lambda s, x, m: F.cosine_embedding_loss(x[m], s.layer(x[m]), x[m][:, 1].sign()),
        lambda s, x, m: F.triplet_margin_loss(x[m], s.layer(x[m]), x[m].flip(0) * 2),
        lambda s, x, m: F.max_pool1d(F.group_norm(x[m][:, None], 1), 2),
    ],
    "writes": [
        lambda s, x, m: write(torch.ones_like(x), m, s.layer(x[m])),
        lambda s, x, m: torch.ones_like(x).masked_scatter(m[:, None], x[m] * s.w),
        lambda s, x, m: torch.ones(3, 3).index_add(0, labels(x)[m], s.layer(x[m])),
        lambda s, x, m: write(torch.ones(3, 3), labels(x)[m] - 3, x[m], accumulate=True),
        lambda s, x, m: torch.ones_like(x).index_copy(0, m.nonzero()[:, 0], x[m]),
        lambda s, x, m: torch.ones_like(x).index_fill(0, m.nonzero()[:, 0], s.w[0]),
        lambda s, x, m: s.w.scatter_reduce(0, labels(x)[m], x[m][:, 1], "mean"),
        lambda s, x, m: torch.ones_like(x[m]).scatter(1, labels(x)[m, None], x[m][:, 1:2]),
        write_to_views,
        write_to_the_start,
    ],
    "regions": [in_a_branch, lambda s, x, m: Centred.apply(s.layer(x[m]))],
}

OF_ALL_ROWS = {
    "selections": [
        lambda s, x, m: ((x > 0).nonzero(), *torch.where(x > 0), x.masked_select(m[:, None])),
        lambda s, x, m: (s.layer(x)[x > 0], x.T[:, m], x[m][x[m] > 0], x[m, 1]),
        lambda s, x, m: x[m].gather(1, labels(x)[m, None]) + x[m][x[m][:, 1].argsort()],
        lambda s, x, m: F.embedding(labels(x)[m], s.layer.weight).abs().log(),
        lambda s, x, m: x[x[:, 0] > 0] * s.layer(x)[x[:, 0] > 0],
        add_in_place,
        selecting_branches,
    ],
    "groups": [
        lambda s, x, m: labels(x).unique(return_inverse=True, return_counts=True),
        lambda s, x, m: (labels(x)[m] + 1).unique(return_inverse=True, return_counts=True),
        lambda s, x, m: labels(x)[m].unique_consecutive(return_counts=True),
        lambda s, x, m: (x > 0).long().unique(dim=0),
        lambda s, x, m: x.repeat_interleave((x > 0).sum(1), 0) * s.w,
        lambda s, x, m: (labels(x).bincount(), labels(x)[m].bincount(minlength=3)),
    ],
    "numbers": [
        lambda s, x, m: s.layer(x)[: m.sum()].sum(0),
        lambda s, x, m: x[:, x.argmax(1).min().item() :] * 2,
        lambda s, x, m: torch.arange((x > 0).sum(1).max().item()) * s.w[0],
        lambda s, x, m: s.layer(x)[:, 0].topk(m.sum().item()).values,
        stated_bound,
    ],
    "experts": [experts, sorted_experts],
    "forces": [forces],
}

# torch.export alone fails on these.
OF_MODULES = {
    "shortcuts": [
        lambda s, x, m: s.layer(x[m]).sum() / len(x[m]),
        lambda s, x, m: torch.cdist(x[m], s.layer(x[m])),
        lambda s, x, m: x[m].cummax(0).values,
        lambda s, x, m: F.cross_entropy(s.layer(x[m]), x[m].softmax(1)),
        lambda s, x, m: F.cosine_similarity(s.layer(x[m]), s.w[None]),
    ],
    "chosen experts": [chosen_experts],
    "branches": [skipped_experts, loss_if_any, counted_rows],
}

# PyTorch raises, or gives NaN gradients, unless two rows or more are selected.
OF_SEVERAL_ROWS = {
    "statistics": [
        lambda s, x, m: (s.layer(x[m]).max(), *x[m].min(0), x[m].argmax(0), x[m].logsumexp(0)),
        lambda s, x, m: (s.layer(x[m]).std(0), x[m].var(correction=0), *torch.var_mean(x[m], 0)),
        lambda s, x, m: (x[m].median(), *x[m].median(0), x[m].quantile(0.3, 0), *x[m].topk(2, 0)),
        lambda s, x, m: x[m][0] * x[m][-1] + x[m].narrow(0, 1, 1),
        lambda s, x, m: (x[m].diff(dim=0), x[m].diff(dim=1), torch.fft.rfft(x[m]).abs()),
        lambda s, x, m: torch.batch_norm(x[m], s.w, s.w, s.mean, s.var, True, 0.1, 1e-5, False),
    ]
}
