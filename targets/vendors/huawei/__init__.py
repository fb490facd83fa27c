"""Huawei's Ascend."""
