"""Neighbourhood attention, and the rotary position code of its queries and keys."""

import torch
import torch.nn.functional as F
from torch import Tensor

# The queries of a tile share one gathered patch of keys. Larger tiles copy less but mask out more.
TILE = 4


def rotate(heads: Tensor) -> Tensor:
    """2-D RoPE on ... x height x width x channels: rows turn the first half of the pairs, columns the second.

    The pairs come back unzipped, which changes no product of a query and a key.
    """
    height, width, channels = heads.shape[-3:]
    device = heads.device
    frequencies = 10000 ** -(torch.arange(int(channels) // 4, device=device) / (int(channels) // 4 - 1))
    rows = torch.arange(height, device=device)[:, None, None] * frequencies
    columns = torch.arange(width, device=device)[None, :, None] * frequencies
    angles = torch.cat([rows.expand(-1, width, -1), columns.expand(height, -1, -1)], 2)
    cos, sin = angles.cos().to(heads.dtype), angles.sin().to(heads.dtype)
    even, odd = heads[..., 0::2], heads[..., 1::2]
    return torch.cat([even * cos - odd * sin, odd * cos + even * sin], -1)


def _tile_axis(length: int, window: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis, for each tile: its queries, its keys, and each pair's place in the bias table.

    A key outside the query's window gets the place just past the table's end.
    """
    queries = torch.arange((length + TILE - 1) // TILE * TILE, device=device).view(-1, TILE)
    queries = queries.clamp(max=length - 1)
    starts = (queries - window // 2).clamp(max=length - window).clamp(min=0)[:, :, None]
    keys = starts[:, :1] + torch.arange(TILE + window - 1, device=device)
    inside = (keys >= starts) & (keys < starts + window) & (keys < length)
    places = torch.where(inside, keys - queries[:, :, None] + window - 1, 2 * window - 1)
    return queries, keys[:, 0].clamp(max=length - 1), places


def _gather_tiles(grid: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Batch x head x tile x position x channel."""
    batch, heads, _, width, channels = grid.shape
    positions = rows[:, None, :, None] * width + columns[None, :, None, :]
    gathered = grid.flatten(2, 3).index_select(2, positions.flatten())
    return gathered.view(batch, heads, -1, rows.shape[1] * columns.shape[1], channels)


def _tile_bias(table: Tensor, row_places: Tensor, column_places: Tensor) -> Tensor:
    """Head x tile x query x key, with minus infinity outside the windows."""
    heads, span = table.shape[0], row_places.shape[2]
    table = F.pad(table, (0, 1, 0, 1), value=-torch.inf)
    # Columns first: the large gather then copies whole rows.
    bias = table.index_select(2, column_places.flatten()).index_select(1, row_places.flatten())
    bias = bias.view(heads, row_places.shape[0], TILE, span, -1, TILE, span)
    return bias.permute(0, 1, 4, 2, 5, 3, 6).reshape(heads, -1, TILE * TILE, span * span)


def neighbourhood_attention(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, window: int
) -> Tensor:
    """Each position attends to the window around it, which slides inward at a border.

    Takes batch x head x height x width x channel, and a bias of head x (2 window - 1) x (2 window - 1) by the
    key's offset from the query. A map smaller than the window is attended whole.
    """
    batch, heads, height, width, channels = queries.shape
    query_rows, key_rows, row_places = _tile_axis(height, window, queries.device)
    query_columns, key_columns, column_places = _tile_axis(width, window, queries.device)
    tiled = _gather_tiles(queries * int(channels) ** -0.5, query_rows, query_columns)
    scores = tiled @ _gather_tiles(keys, key_rows, key_columns).transpose(3, 4)
    weights = (scores + _tile_bias(bias.to(scores.dtype), row_places, column_places)).softmax(4)
    attended = weights @ _gather_tiles(values, key_rows, key_columns)
    attended = attended.view(batch, heads, query_rows.shape[0], -1, TILE, TILE, channels).transpose(3, 4)
    return attended.reshape(batch, heads, query_rows.shape[0] * TILE, -1, channels)[:, :, :height, :width]
