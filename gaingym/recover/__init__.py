"""`gaingym recover`: a dataset with recoveries added. The method is in `learning.recovery`."""
