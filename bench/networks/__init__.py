"""Small networks trained on minibatches, whose loss logs put the forecasts to the test."""
