/* Built twice, with the same code under two names. */
#include "burn.h"

void PLUGIN_FUNCTION(unsigned ms);

void PLUGIN_FUNCTION(unsigned ms)
{
	burn_ms(ms);
}
