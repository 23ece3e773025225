"""What people look at: drawn images, plots and the HTML report."""
