"""What a decode step costs at other loads. Start with `model`, which fits the terms in `loads`."""
